"""Compiles a path program into one kernel, through LLVM."""
