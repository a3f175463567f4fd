"""`helm upgrade --reuse-values` renders today's chart with the released one's values in place of its own."""

import shutil

from tests.deploy.tools import CHART, REPOSITORY, run, tool
from tests.release.released import COMMIT


def test_the_chart_renders_with_only_the_released_values(released, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "postroom")
    values = run("git", "-C", REPOSITORY, "show", f"{COMMIT}:charts/postroom/values.yaml").stdout
    (chart / "values.yaml").write_text(values)
    rendered = run(tool("helm"), "template", "postroom", chart).stdout
    assert 'POSTROOM_TENANT_HOSTS_INSECURE, value: "false"' in rendered
    assert "<no value>" not in rendered and "<nil>" not in rendered
