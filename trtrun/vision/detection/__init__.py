"""`DetectNet`, and the detector families that it decodes."""
