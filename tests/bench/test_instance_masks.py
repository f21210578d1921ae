from trtrun.bench.peers import instance_masks
from trtrun.bench.peers.ratios import ratios


def test_the_masks_by_hand_agree_with_ours(use_standin, shared, tmp_path):
    use_standin("10.3")
    with instance_masks.compare(shared / "models", tmp_path, lambda e: e.infer) as compared:
        first, second = compared.frames
        for key in "net", "opencv_in_boxes":
            masks = compared.ways[key](first)
            assert {(mask.shape, mask.dtype.name) for mask in masks} == {((1080, 1920), "bool")}
            assert compared.disagreement(masks, first) < 0.005
        assert compared.disagreement(masks, second) > 0.2


def test_the_ratios():
    times = {"net": 100, "opencv_polygraphy": 490, "opencv_in_boxes": 200}
    ways = {key: {"error": 0, "microseconds": us} for key, us in times.items()}
    assert [ratio.value for ratio in ratios({"masks": {"ways": ways}})] == [4.9, 2]
