"""What plugins declare, and how names and settings resolve to those declarations."""
