from matplotlib.image import imread

import swarmfield as sf


def test_the_demo_beats_its_baseline_and_writes_a_picture_a_model_and_a_report(tmp_path):
    result = sf.demo(tmp_path / "demo", particles=50, steps=150)
    assert result.rollout_error < result.baseline_error / 10
    assert f"{result.field_error:.3%}" in str(result)
    assert "data:image/png;base64,iVBOR" in result._repr_html_()
    assert "neighbours matter" in result.report.read_text()
    assert imread(result.picture).std() > 0.05
    assert sf.load(tmp_path / "demo" / "flock.model").order == 2
