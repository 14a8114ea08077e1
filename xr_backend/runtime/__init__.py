"""What a process shares: options, counters, threads, caches and scratch memory."""
