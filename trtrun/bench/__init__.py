"""What `trtrun bench` measures, and how. Nothing here is part of the public interface."""
