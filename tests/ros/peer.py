"""The rest of the robot: cameras, subscribers and a parameter client, in the Python with rclpy.

It reads (a method's name, its arguments) from stdin and writes the result to stdout, both pickled.
"""

import array
import pickle
import pydoc
import sys
import time

import rclpy
from rcl_interfaces import srv
from rclpy.parameter import Parameter, parameter_value_to_python
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import Image


def plain(value):
    if hasattr(value, "get_fields_and_field_types"):
        return {name: plain(getattr(value, name)) for name in value.get_fields_and_field_types()}
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, array.array) and value.typecode == "B":
        return value.tobytes()
    return value.tolist() if hasattr(value, "tolist") else value


class Peer:
    def __init__(self):
        self.node = rclpy.create_node("peer")
        self.cameras, self.listening, self.heard = {}, {}, {}

    def reset(self):
        self.node.destroy_node()
        self.__init__()

    def send(self, frames):
        """Publish {topic: Image's fields}. A camera is best effort, unless its name says not."""
        for topic, fields in frames.items():
            if topic not in self.cameras:
                qos = 5 if "reliable" in topic else qos_profile_sensor_data
                self.cameras[topic] = self.node.create_publisher(Image, topic, qos)
            (sec, nanosec), frame_id = fields.pop("stamp"), fields.pop("frame_id")
            message = Image(**fields)
            message.header.stamp.sec, message.header.stamp.nanosec = sec, nanosec
            message.header.frame_id = frame_id
            self.cameras[topic].publish(message)

    def listen(self, topics):
        """Spin a little, and return {topic: its latest message}. Types come from the graph."""
        for topic, (kind, *_) in self.node.get_topic_names_and_types():
            if topic in topics and topic not in self.listening:
                kept = DurabilityPolicy["TRANSIENT_LOCAL" if "label_info" in topic else "VOLATILE"]
                self.listening[topic] = self.node.create_subscription(
                    pydoc.locate(kind.replace("/", ".")),
                    topic,
                    lambda message, topic=topic: self.heard.update({topic: plain(message)}),
                    QoSProfile(depth=5, durability=kept),  # reliable, so the node must be too
                )
        for _ in range(10):
            rclpy.spin_once(self.node, timeout_sec=0.01)
        return {topic: self.heard[topic] for topic in topics if topic in self.heard}

    def topics_of(self, name):
        found = self.node.get_publisher_names_and_types_by_node(name, "/")
        return {topic: kind for topic, (kind,) in found}

    def subscribers(self, topic):
        profiles = [info.qos_profile for info in self.node.get_subscriptions_info_by_topic(topic)]
        return [(qos.reliability.name, qos.durability.name) for qos in profiles]

    def parameters(self, node):
        names = self._call(node, "list", srv.ListParameters).result.names
        values = self._call(node, "get", srv.GetParameters, names=names).values
        return dict(zip(names, map(parameter_value_to_python, values)))

    def set(self, node, name, value):
        """Return the reason for a refusal, or ""."""
        wanted = [Parameter(name, value=value).to_parameter_msg()]
        (result,) = self._call(node, "set", srv.SetParameters, parameters=wanted).results
        assert result.successful != bool(result.reason)
        return result.reason

    def _call(self, node, verb, kind, **fields):
        client = self.node.create_client(kind, f"{node}/{verb}_parameters")
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:  # an answer is lost while discovery is under way
            client.wait_for_service(5)
            future = client.call_async(kind.Request(**fields))
            rclpy.spin_until_future_complete(self.node, future, timeout_sec=2)
            if future.done():
                self.node.destroy_client(client)
                return future.result()
        raise TimeoutError(client.srv_name)


rclpy.init()
peer = Peer()
while sys.stdin.buffer.peek(1):
    method, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(getattr(peer, method)(*arguments), sys.stdout.buffer, protocol=3)
    sys.stdout.flush()
