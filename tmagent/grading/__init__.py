"""`tmagent test`: running many machines on their cases, and grading them."""
