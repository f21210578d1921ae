"""`trtrun demo`: a trained classifier on a real photo, at several sizes in turn."""
