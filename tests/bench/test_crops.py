from trtrun.bench.peers import crops
from trtrun.bench.peers.ratios import ratios


def test_the_crops_by_hand_agree_with_ours(use_standin, shared):
    use_standin("10.3")
    with crops.compare(shared / "models", lambda engine: engine.infer) as compared:
        assert all({len(boxes) for _, boxes in r} == set(range(1, 9)) for r in compared.rounds)
        first, second = (s for r in compared.rounds[:2] for s in r if len(s[1]) == 5)
        assert compared.disagreement(compared.ours(first), first) < 0.02
        assert compared.disagreement(compared.peer(first), first) < 1e-4
        assert compared.disagreement(compared.ours(first), second) > 0.05


def test_the_ratio():
    times = {"net": 100, "opencv_polygraphy": 290}
    ways = {key: {"error": 0, "microseconds": us} for key, us in times.items()}
    assert [ratio.value for ratio in ratios({"crops": {"ways": ways}})] == [2.9]
