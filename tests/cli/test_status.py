from datetime import UTC, datetime, timedelta

from monitor.kafka.runtime.published import HEADER_KEY
from monitor.report.document import Counts, Report
from monitor.storage import wire


def test_an_old_report_is_called_out_of_date(deployment):
    deployment.create_topic(topic := f"{deployment.name}.reports")
    for minutes, is_outdated in ((10, True), (0, False)):
        report = Report(counts=Counts(), generated_at=datetime.now(UTC) - timedelta(minutes=minutes))
        deployment.produce(topic, [wire.pack(report)], key=lambda _: HEADER_KEY)
        done = deployment.calmon("status")
        assert (done.returncode, "Out of date" in done.stderr) == (0, is_outdated)
