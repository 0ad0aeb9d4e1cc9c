"""A third party's backend, found by name through its entry point."""

from tests.fakes.models import neighbours, table
from vipcop_remote import Backend, Budget, load, optimize


class Plugin(Backend):
    is_local = True

    @property
    def recipe(self):
        return {"backend": "plugin"}

    async def predict(self, request):
        return neighbours(request.x, request.y, request.queries, True)


def test_ones_own_run_on_a_local_plugin_predicts_without_naming_it_again(tmp_path, monkeypatch):
    record = tmp_path / "plugin-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[vipcop_remote.backends]\nplugin = {__name__}:Plugin\n")
    monkeypatch.syspath_prepend(tmp_path)

    x, y = table(300)
    result = optimize(x, y, backend="plugin", max_rows=50, budget=Budget(calls=5), run_dir="run")
    assert list(load("run").predict(x[:20])) == list(result.predict(x[:20]))
