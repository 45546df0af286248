"""Functions from finished run folders to a small table, which is all that drawing needs.

Each takes `cuda`, used or not. A function's name and options name its file, so renaming either
orphans the measurements that users hold.
"""
