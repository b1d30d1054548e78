"""The kinds of panel that the dashboards are made of, through Grafana's SDK."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, statetimeline, table
from grafana_foundation_sdk.builders import timeseries as series
from grafana_foundation_sdk.builders import xychart as xy
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.heatmap import HeatmapColorMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from grafana_foundation_sdk.models.xychart import SeriesMapping, XYShowMode

from deploy.generate.rules import DATASOURCE_UID

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
GRAFANA_VERSION = "12.3.1"
MARK_STEP = "15s"
Z_RANGE = 5  # of the heat map's colours

Panel = Any  # the SDK's panel builders have the same methods but no common base
Property = model.DynamicConfigValue
Words = Mapping[int, tuple[str, str]]  # a value's text and colour


def scoped(expr: str, *more: str) -> str:
    """Narrow every metric to the chosen deployment, and to any further matchers."""

    def narrowed(match: re.Match[str]) -> str:
        return match[1] + "{" + ",".join(filter(None, ('job="$job"', *more, match[2]))) + "}"

    return re.sub(r"\b(calmon_\w+)(?:\{([^}]*)\})?", narrowed, expr)


def board(uid: str, title: str, panels: Iterable[Panel], *variables: Any) -> dashboard.Dashboard:
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    source.current(model.VariableOption(text="calmon", value=DATASOURCE_UID))
    others = dashboard.DashboardLink("calmon").type(model.DashboardLinkType.DASHBOARDS).tags(["calmon"])
    others.build().placement = None  # the SDK's default folds the links away into a menu
    built = (
        dashboard.Dashboard(title)
        .uid(uid)
        .tags(["calmon"])
        .timezone("utc")
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .variables([source, choice("job", "Deployment", "calmon_worker_info"), *variables])
        .with_variable(dashboard.AdHocVariable("filters").label("Filters").datasource(DATASOURCE))
    )
    for number, panel in enumerate(panels, 1):
        built.with_panel(panel.id(number))
    return built


def choice(label: str, title: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def marks(name: str, colour: str, expr: str, title: str) -> dashboard.AnnotationQuery:
    """A mark wherever `expr` has just changed."""
    # Without a step of its own the subquery takes Prometheus's evaluation interval, by default one minute. From
    # Prometheus 3 on, a range of one minute then holds a single sample, which cannot change.
    changed = f"changes(({expr})[$__rate_interval:{MARK_STEP}]) > 0"
    query = dashboard.AnnotationQuery().name(name).datasource(DATASOURCE).enable(True).icon_color(colour)
    return query.expr(changed).title_format(title).step(MARK_STEP)


def _panel(builder: Panel, title: str, about: str, width: int, height: int) -> Panel:
    return builder.title(title).description(about).datasource(DATASOURCE).span(width).height(height)


def _legend() -> common.VizLegendOptions:
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    return legend.placement(options.LegendPlacement.BOTTOM)


def _over_time(queries: Mapping[str, str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().ref_id(chr(ord("A") + index)).expr(expr).legend_format(legend).range()
        for index, (legend, expr) in enumerate(queries.items())
    ]


def _as_columns(panel: Panel, columns: Mapping[str, str], *, sort: str, descending: bool = False) -> Panel:
    """One row for each set of labels, and one column for each query."""
    refs = {chr(ord("A") + index): name for index, name in enumerate(columns)}
    for ref, name in refs.items():
        panel.with_target(
            prometheus.Dataquery().ref_id(ref).expr(columns[name]).instant().format(PromQueryFormat.TABLE)
        )
    names = {f"Value #{ref}" if len(refs) > 1 else "Value": name for ref, name in refs.items()}
    steps = {
        "merge": {},
        "organize": {"excludeByName": {"Time": True}, "renameByName": names},
        "sortBy": {"sort": [{"field": sort, "desc": descending}]},
    }
    return panel.transformations([model.DataTransformerConfig(step, options=how) for step, how in steps.items()])


def in_words(words: Words) -> list[model.ValueMapping]:
    return [model.ValueMap({str(n): model.ValueMappingResult(text, colour) for n, (text, colour) in words.items()})]


def _colours(alarm: str | None) -> dashboard.ThresholdsConfig:
    steps = [model.Threshold(None, "text"), *([model.Threshold(1, alarm)] if alarm else [])]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)


def figure(title: str, about: str, expr: str, unit: str = "short", alarm: str | None = None) -> Panel:
    """One current number, in the `alarm` colour from 1 up."""
    return (
        _panel(stat.Panel(), title, about, 4, 4)
        .with_target(prometheus.Dataquery().ref_id("A").expr(expr).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(options.BigValueGraphMode.NONE)
        .thresholds(_colours(alarm))
        .unit(unit)
    )


def lines(title: str, about: str, queries: Mapping[str, str], unit: str = "none", width: int = 8) -> Panel:
    """`queries` maps each legend to its expression. A legend that ends in "error" gets a dashed line."""
    faint = [Property("custom.lineStyle", {"fill": "dash", "dash": [4, 4]}), Property("custom.lineWidth", 1)]
    return (
        _panel(series.Panel(), title, about, width, 8)
        .targets(_over_time(queries))
        .unit(unit)
        .line_width(2)
        .legend(_legend())
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .override_by_regexp("/ error$/", faint)
    )


def rows(title: str, about: str, columns: Mapping[str, str], sort: str, width: int = 24) -> Panel:
    panel = _panel(table.Panel(), title, about, width, 10).filterable(True).thresholds(_colours(None))
    return _as_columns(panel, columns, sort=sort, descending=True)


def timeline(title: str, about: str, legend: str, expr: str, words: Words, width: int = 24) -> Panel:
    return (
        _panel(statetimeline.Panel(), title, about, width, 8)
        .targets(_over_time({legend: expr}))
        .mappings(in_words(words))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
        .legend(common.VizLegendOptions().show_legend(False))
    )


def z_map(title: str, about: str, expr: str) -> Panel:
    colours = heatmap.HeatmapColorOptions().mode(HeatmapColorMode.SCHEME).scheme("RdBu").steps(21)
    return (
        _panel(heatmap.Panel(), title, about, 14, 12)
        .targets(_over_time({"{{decile}}": expr}))
        .max_data_points(200)
        .calculate(False)
        .rows_frame(heatmap.RowsHeatmapOptions().value("z").layout(options.HeatmapCellLayout.UNKNOWN))
        .color(colours.min(-Z_RANGE).max(Z_RANGE))
        .filter_values(heatmap.FilterValueRange().le(-1e9))  # the default hides every cell at or below zero
        .y_axis(heatmap.YAxisConfig().axis_label("decile"))
        .tooltip(heatmap.HeatmapTooltip().mode(options.TooltipDisplayMode.SINGLE))
        .show_legend()
    )


def reliability(title: str, about: str, predicted: str, calibrated: str, observed: str) -> Panel:
    def field(name: str) -> xy.MatcherConfig:
        return xy.MatcherConfig().id("byName").options(name)

    def curve(name: str, x: str, y: str) -> xy.XYSeriesConfig:
        return (
            xy.XYSeriesConfig()
            .name(xy.XychartXYSeriesConfigName().fixed(name))
            .frame(xy.XychartXYSeriesConfigFrame().matcher(xy.MatcherConfig().id("byIndex").options(0)))
            .x(xy.XychartXYSeriesConfigX().matcher(field(x)))
            .y(xy.XychartXYSeriesConfigY().matcher(field(y)))
        )

    diagonal = [Property("custom.show", "lines"), Property("color", {"mode": "fixed", "fixedColor": "gray"})]
    curves = [("raw", "predicted", "observed"), ("calibrated", "served", "observed"), ("ideal", "predicted", "ideal")]
    panel = (
        _panel(xy.Panel(), title, about, 10, 12)
        .mapping(SeriesMapping.MANUAL)
        .series([curve(*names) for names in curves])
        .show(XYShowMode.POINTS_AND_LINES)
        .min(0)
        .max(1)
        .legend(_legend())
        .override_by_name("ideal", diagonal)
    )
    panel.build().plugin_version = GRAFANA_VERSION  # without one, Grafana reads the options as the old XY chart's
    columns = {"predicted": predicted, "observed": observed, "served": calibrated, "ideal": predicted}
    return _as_columns(panel, columns, sort="predicted")
