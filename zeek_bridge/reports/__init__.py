"""What a state says about itself: its status, its health, and pages with plots."""
