"""The class of blocks on a GPU, which is in array.py. Its modules import CuPy.

This file imports none of them: two threads could each hold the import lock that the other needs.
"""
