"""The ROS 2 node, and the image messages that the ROS 1 sample shares with it."""
