"""Groups attack verdicts into incidents and reports them."""
