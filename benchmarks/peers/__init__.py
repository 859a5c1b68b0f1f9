"""What a competent user would write without aadmc. Nothing here imports it."""
