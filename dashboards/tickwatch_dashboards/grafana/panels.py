"""The few kinds of panel and query that the dashboards are made of.

They use the classic dashboard format. The SDK recommends its successor, which most installed Grafanas cannot import.
"""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as shapes
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from tickwatch_health.reports import STATUSES

SOURCE = shapes.DataSourceRef(type_val="prometheus", uid="${datasource}")

# Colours by value: the first below every threshold, and each of the others from its threshold up.
Steps = Sequence[tuple[float | None, str]]
# Words and a colour for each exact value.
Words = Mapping[int, tuple[str, str]]
Panel = stat.Panel | timeseries.Panel | table.Panel

NEUTRAL: Steps = [(None, "blue")]
GRADES: Words = dict(enumerate(zip(STATUSES, ("green", "yellow", "orange", "red"), strict=True)))
_JOB = 'job="$job"'
_SERIES_COLOURS = {"success": "green", "failed": "red", "timeout": "orange", "lost": "purple"}


def series(metric: str, *matchers: str) -> str:
    return f"tickwatch_{metric}{{{', '.join([_JOB, *matchers])}}}"


def fleet(metric: str, *matchers: str, by: str = "") -> str:
    """Query a gauge that every node reads from the database, and that must therefore not be added up."""
    return f"max{_by(by)} ({series(metric, *matchers)})"


def rate(metric: str, *matchers: str, by: str = "") -> str:
    return f"sum{_by(by)} (rate({series(metric, *matchers)}[$__rate_interval]))"


def increase(metric: str, *matchers: str, by: str = "") -> str:
    """Count over the dashboard's whole time range."""
    return f"round(sum{_by(by)} (increase({series(metric, *matchers)}[$__range])))"


def quantiles(histogram: str, *matchers: str) -> dict[str, str]:
    buckets = rate(f"{histogram}_bucket", *matchers, by="le")
    return {f"p{percent}": f"histogram_quantile({percent / 100}, {buckets})" for percent in (50, 95, 99)}


def above(limit: float, colour: str = "red") -> Steps:
    return [(None, "green"), (limit, colour)]


def below(limit: float) -> Steps:
    return [(None, "red"), (limit, "green")]


def figure(
    title: str, about: str, expr: str, unit: str = "short", steps: Steps = NEUTRAL, words: Words | None = None
) -> Panel:
    panel = stat.Panel().span(4).height(4).thresholds(_thresholds(steps)).mappings(_mappings(words))
    panel.graph_mode(shapes.BigValueGraphMode.NONE).color_mode(shapes.BigValueColorMode.VALUE)
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return _described(panel, title, about, unit).with_target(_query(expr, 0).instant())


def graph(
    title: str,
    about: str,
    queries: Mapping[str, str],
    unit: str = "short",
    *,
    line: float | None = None,
    exemplars: bool = False,
    span: int = 12,
) -> Panel:
    """`queries` maps a legend to its expression, and `line` draws a threshold."""
    panel = timeseries.Panel().span(span).height(8).min(0).fill_opacity(10)
    legend = common.VizLegendOptions().show_legend(True).display_mode(shapes.LegendDisplayMode.LIST)
    panel.legend(legend.placement(shapes.LegendPlacement.BOTTOM))
    panel.tooltip(common.VizTooltipOptions().mode(shapes.TooltipDisplayMode.MULTI).sort(shapes.SortOrder.DESCENDING))
    if line is not None:
        style = common.GraphThresholdsStyleConfig().mode(shapes.GraphThresholdsStyleMode.DASHED)
        panel.thresholds(_thresholds(above(line))).thresholds_style(style)
    if "{{status}}" in queries:
        for status, colour in _SERIES_COLOURS.items():
            panel.override_by_name(
                status, [models.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})]
            )
    for index, (name, expr) in enumerate(queries.items()):
        panel.with_target(_query(expr, index).range().legend_format(name).exemplar(exemplars))
    return _described(panel, title, about, unit)


def listing(title: str, about: str, expr: str, column: str, unit: str = "short", words: Words | None = None) -> Panel:
    """A table with a row for each series, largest value first. A task's name leads to its dashboard."""
    panel = table.Panel().span(8).height(9).sort_by([common.TableSortByFieldState().display_name(column).desc(True)])
    tidy = {"excludeByName": {"Time": True}, "renameByName": {"Value": column}}
    panel.with_transformation(models.DataTransformerConfig("organize", options=tidy))
    target = "/d/tickwatch-task?var-task=${__value.raw:percentencode}&${job:queryparam}&${datasource:queryparam}"
    link = {"title": "Open this task", "url": target + "&${__url_time_range}"}
    panel.override_by_name("task", [models.DynamicConfigValue("links", [link])])
    if words:
        panel.mappings(_mappings(words))
        panel.override_by_name(column, [models.DynamicConfigValue("custom.cellOptions", {"type": "color-text"})])
    return _described(panel, title, about, unit).with_target(_query(expr, 0).instant().format(PromQueryFormat.TABLE))


def board(uid: str, title: str, about: str, panels: Sequence[Panel], **variables: str) -> dashboard.Dashboard:
    """`variables` maps a label to the series whose values of it the reader can choose from."""
    built = dashboard.Dashboard(f"Tickwatch / {title}").uid(f"tickwatch-{uid}").description(about).tags(["tickwatch"])
    built.refresh("30s").time("now-1h", "now").tooltip(models.DashboardCursorSync.CROSSHAIR)
    others = dashboard.DashboardLink("Tickwatch").type(models.DashboardLinkType.DASHBOARDS).tags(["tickwatch"])
    # The builder's default tucks the links away in a menu.
    others.build().placement = None  # type: ignore[assignment]
    built.link(others.include_vars(True).keep_time(True))
    built.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    for label, source in {"job": "tickwatch_build_info", **variables}.items():
        variable = dashboard.QueryVariable(label).label(label.title()).datasource(SOURCE)
        variable.refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(models.VariableSort.ALPHABETICAL_ASC)
        built.with_variable(variable.query(f"label_values({source}, {label})"))
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number))
    return built


def _by(labels: str) -> str:
    return f" by ({labels})" if labels else ""


def _described(panel: Panel, title: str, about: str, unit: str) -> Panel:
    return panel.title(title).description(about).unit(unit).datasource(SOURCE)


def _query(expr: str, index: int) -> prometheus.Dataquery:
    return prometheus.Dataquery().expr(expr).ref_id(ascii_uppercase[index]).datasource(SOURCE)


def _thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    config = dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE)
    return config.steps([models.Threshold(value, colour) for value, colour in steps])


def _mappings(words: Words | None) -> list[Any]:
    results = {str(value): models.ValueMappingResult(*shown) for value, shown in (words or {}).items()}
    return [models.ValueMap(results)] if results else []
