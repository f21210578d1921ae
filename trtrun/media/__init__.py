"""Image files, and sources and sinks of video. Nothing here knows of networks."""
