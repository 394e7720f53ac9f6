"""Planning units of work, running them on workers and keeping their results."""
