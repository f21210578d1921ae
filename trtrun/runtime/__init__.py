"""What runs behind `Engine`. Read runtime.py, then pool.py, policy.py and context.py."""
