"""What has grown with each step of a loop, whoever owns it."""
