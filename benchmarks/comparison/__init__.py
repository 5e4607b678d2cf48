"""Each paper's own claim, put to the test on the features of a frozen DINOv2."""
