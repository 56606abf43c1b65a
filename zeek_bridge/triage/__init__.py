"""What an analyst asks of a state: explanations, leads, hunts and exports."""
