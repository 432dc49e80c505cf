//! The real agents as the workers and the reviewer of a queue.
