"""A real X server, through the distribution's OpenCV."""

from tests.media.programs import started, system_python
from tests.media.test_gstreamer import result_of


def test_a_window_shows_frames_until_it_is_closed():
    python = system_python()
    with started("Xvfb", "-displayfd", "1", "-nolisten", "tcp") as screen:
        states = result_of(
            """
            import cv2
            frame = np.zeros((48, 64, 3), np.uint8)
            with VideoOutput("display://0") as output:
                result = []
                for _ in range(2):
                    output.render(frame)
                    result.append(output.is_open)
                cv2.destroyAllWindows()
                cv2.waitKey(1)
                output.render(frame)
                result.append(output.is_open)
            """,
            python=python,
            DISPLAY=":" + screen.stdout.readline().strip(),
        )
    assert states == [True, True, False]


def test_a_display_that_is_gone_does_not_abort_the_process():
    code = """
        with VideoOutput() as output:
            output.render(np.zeros((48, 64, 3), np.uint8))
            result = output.wants_frames
    """
    assert result_of(code, DISPLAY="gone") is False
