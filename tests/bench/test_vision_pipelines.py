import pytest

from trtrun.bench.peers.vision_pipelines import pipelines


@pytest.mark.parametrize("name", ["segnet", "detectnet"])
def test_the_hand_written_pipelines_agree_with_ours(use_standin, shared, name):
    use_standin("10.3")
    with pipelines(name, shared / "models", lambda engine: engine.infer) as compared:
        references = [compared.reference(frame) for frame in compared.frames]
        for frame, reference in zip(compared.frames, references):
            assert frame.shape == (1080, 1920, 3)
            assert compared.disagreement(compared.ours(frame), reference) < 0.01
        assert compared.disagreement(compared.peer(compared.frames[0]), references[0]) < 0.001
        assert compared.disagreement(*references) > 0.1
        steps = compared.time_steps(1)
        assert list(steps) == ["preprocess", "network", "postprocess", "the_graph_alone"]
