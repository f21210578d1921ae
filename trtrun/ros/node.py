"""The ROS 2 node: any number of image topics through one network. docs/ros.md lists its topics."""

import argparse
import contextlib
import signal
import time
from typing import Any, Callable, Dict, Iterator, List

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.exceptions import NameValidationException
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image

from trtrun.errors import InputError, ModelError, ShapeError
from trtrun.ros import vision_messages
from trtrun.ros.diagnostics import CameraHealth, engine_status
from trtrun.ros.images import to_array
from trtrun.ros.parameters import Parameters
from trtrun.ros.tasks import TASKS, Frame, Task
from trtrun.support.terminal import printable

# The sensor-data profile, but for its depth of 5: a slow network would run five frames behind.
_FRAMES = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
_RELIABLE_FRAMES = QoSProfile(depth=1, reliability=ReliabilityPolicy.RELIABLE)
_RESULTS = QoSProfile(depth=5, reliability=ReliabilityPolicy.RELIABLE)
_LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
_SECONDS_TO_NOTICE_A_SIGNAL, _SECONDS_BETWEEN_DIAGNOSTICS = 0.1, 1


def serve(
    parser: argparse.ArgumentParser,
    args: argparse.Namespace,
    ros_args: List[str],
    network_options: Callable[[argparse.Namespace], Dict[str, Any]],
) -> None:
    """Run `args.task` until a signal stops it. `parser`'s flags are the node's parameters."""
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        with _as_input_error("ROS 2 cannot start"):
            rclpy.init(args=["trtrun", *ros_args])
            stack.callback(rclpy.shutdown)
            stop = _Stop()
            given = _given_parameters(args.task)
            node = rclpy.create_node(args.task)
        stack.callback(node.destroy_node)
        parameters = Parameters(parser, args)
        parameters.read(given, node.get_logger().warning)
        qos = _RELIABLE_FRAMES if args.reliable else _FRAMES
        cameras = _subscribe(node, args.topics, qos)  # a bad name shows before the build
        kind = TASKS[args.task]
        with stop.interrupting():
            net = stack.enter_context(kind.network(**network_options(args)))
            task = kind(net, args)
            net.warmup()
        for camera in cameras:
            camera.start(task)

        def publish_labels() -> None:
            for camera in cameras:
                camera.publish_labels()

        parameters.declare(node, task.tunable, publish_labels)
        publish_labels()
        _spin(node, task, cameras, stop)


class _Camera:
    """One image topic, and the publishers of its results."""

    def __init__(self, node: Any, name: str, qos: Any) -> None:
        self._node = node
        self.subscription = node.create_subscription(Image, name, self._answer, qos)
        self.topic: str = self.subscription.topic_name  # as remapped

    def start(self, task: Task) -> None:
        create = self._node.create_publisher
        self._task, self._health, self._logged = task, CameraHealth(), ""
        self._outputs = [
            (create(kind, f"{self.topic}/{name}", _RESULTS), make_message)
            for name, (kind, make_message) in task.outputs().items()
        ]
        self._labels = None
        if vision_messages.LabelInfo and task.net.labels:
            self._labels = create(vision_messages.LabelInfo, f"{self.topic}/label_info", _LATCHED)

    def publish_labels(self) -> None:
        if self._labels:
            threshold = getattr(self._task.args, "threshold", 0)
            self._labels.publish(vision_messages.labels_message(self._task.net.labels, threshold))

    def report(self) -> Any:
        """Return the camera's DiagnosticStatus, and log it if it is a new fault."""
        node, publishers = self._node, [publisher for publisher, _ in self._outputs]
        names = [publisher.topic_name for publisher in [*publishers, self._labels] if publisher]
        contested = [name for name in names if node.count_publishers(name) > 1]
        is_published = node.count_publishers(self.topic) > 0
        status = self._health.status(f"{node.get_name()}: {self.topic}", is_published, contested)
        if status.level != DiagnosticStatus.OK and status.message != self._logged:
            node.get_logger().warning(printable(f"{self.topic}: {status.message}"))
        self._logged = status.message
        return status

    def _answer(self, message: Any) -> None:
        try:
            frame = Frame(self.topic, message.header, *to_array(message))
            result = self._task.run(frame)
            for publisher, make_message in self._outputs:
                if publisher.get_subscription_count():
                    publisher.publish(make_message(frame, result))
        except (InputError, ShapeError, ModelError) as error:  # the next frame may be sound
            self._health.count(error)
        else:
            self._health.count()


class _Stop:
    """Takes over SIGINT and SIGTERM from rclpy, which would shut ROS down in mid-frame."""

    def __init__(self) -> None:
        self.is_asked = self._interrupts = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._ask)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            signal.signal(signal.SIGHUP, self._ask)

    @contextlib.contextmanager
    def interrupting(self) -> Iterator[None]:
        """Within this, the first signal raises KeyboardInterrupt, as a build takes minutes."""
        try:
            self._interrupts = True
            if self.is_asked:
                raise KeyboardInterrupt
            yield
        finally:
            self._interrupts = False

    def _ask(self, *_: object) -> None:
        was_asked, self.is_asked = self.is_asked, True
        if self._interrupts and not was_asked:
            raise KeyboardInterrupt


@contextlib.contextmanager
def _as_input_error(what: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, NameValidationException) as error:  # rclpy has no one base
        raise InputError(f"{what}. {type(error).__name__}: {error}") from error


def _given_parameters(name: str) -> Dict[str, Any]:
    """What --ros-args sets. rclpy shows that only by declaring it, so a node of its own does."""
    node = rclpy.create_node(
        name,
        enable_rosout=False,
        start_parameter_services=False,
        automatically_declare_parameters_from_overrides=True,
    )
    given = {key: parameter.value for key, parameter in node.get_parameters_by_prefix("").items()}
    node.destroy_node()
    return given


def _subscribe(node: Any, names: List[str], qos: Any) -> List[_Camera]:
    cameras: Dict[str, _Camera] = {}
    for name in names:
        with _as_input_error(f"'{name}' is no ROS topic name, such as /front/image_raw"):
            camera = _Camera(node, name, qos)
        if cameras.setdefault(camera.topic, camera) is not camera:
            node.destroy_subscription(camera.subscription)
    return list(cameras.values())


def _spin(node: Any, task: Task, cameras: List[_Camera], stop: _Stop) -> None:
    diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", _RESULTS)
    node.get_logger().info(f"Running on {', '.join(camera.topic for camera in cameras)}.")
    executor = SingleThreadedExecutor()  # each topic that has a frame gets a turn
    executor.add_node(node)
    due = time.monotonic() + _SECONDS_BETWEEN_DIAGNOSTICS  # a timer would pause with simulated time
    try:
        while not stop.is_asked:
            executor.spin_once(_SECONDS_TO_NOTICE_A_SIGNAL)
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_DIAGNOSTICS
                statuses = [engine_status(f"{node.get_name()}: engine", task.net.engine)]
                message = DiagnosticArray(status=statuses + [each.report() for each in cameras])
                message.header.stamp = node.get_clock().now().to_msg()
                diagnostics.publish(message)
    finally:
        executor.shutdown()
