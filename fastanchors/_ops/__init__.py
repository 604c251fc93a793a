"""One module for each op: its public function, its result's shapes, and its derivative."""
