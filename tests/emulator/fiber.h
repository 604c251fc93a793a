// A stack and a place to resume. ucontext only starts a fiber: its switches make system calls.
#pragma once

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstddef>
#include <cstdlib>

namespace emulator {

class Fiber {
 public:
  Fiber() = default;  // the calling thread's own stack

  // `entry` must never return.
  explicit Fiber(void (*entry)()) : entry_(entry), size_(kStackBytes) {
    void* stack = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, kGuardBytes, PROT_NONE) != 0) abort();
    bottom_ = stack;
  }

  // Suspends this fiber, which is the one running.
  __attribute__((noinline, no_sanitize_address)) void switch_to(Fiber& next) {
    leaving_ = this;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&fake_stack_, next.bottom_, next.size_);
#endif
    if (__builtin_setjmp(resume_) == 0) next.enter();
    arrive();
  }

 private:
  static constexpr size_t kGuardBytes = 64 << 10, kStackBytes = 512 << 10;

  __attribute__((noinline, no_sanitize_address)) void enter() {
    if (entry_ == nullptr) __builtin_longjmp(resume_, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = const_cast<void*>(bottom_);
    context.uc_stack.ss_size = size_;
    starting_ = this;
    makecontext(&context, start, 0);
    setcontext(&context);
  }

  static void start() {
    starting_->arrive();
    const auto entry = starting_->entry_;
    starting_->entry_ = nullptr;
    entry();
  }

  void arrive() {
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(fake_stack_, &leaving_->bottom_, &leaving_->size_);
#endif
  }

  static inline Fiber *leaving_, *starting_;
  void (*entry_)() = nullptr;
  const void* bottom_ = nullptr;
  size_t size_ = 0;
  void* fake_stack_ = nullptr;
  void* resume_[5];
};

}  // namespace emulator
