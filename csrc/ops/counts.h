// Totals of what kernels report through Runtime::count. They are kept only while a test asks.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace fastanchors {

void count_work(const char* what, int64_t amount);

#pragma GCC visibility push(default)
void start_counting();
std::map<std::string, int64_t> stop_counting();
#pragma GCC visibility pop

}  // namespace fastanchors
