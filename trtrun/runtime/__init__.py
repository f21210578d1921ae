"""What is behind `Engine`: the pool of contexts, dispatch, streams and the queue."""
