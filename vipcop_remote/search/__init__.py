"""What all strategies share: their contract, the driver, the VIP regression, calibration and the final check."""
