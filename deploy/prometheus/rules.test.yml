# promtool test rules deploy/prometheus/rules.test.yml
# Series have one value a minute. A report timestamp of "0+60x..." is always current; "stale _x..." is a worker gone.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: a drift seen by two workers pages once, in words, and a quiet stream does not
    interval: 1m
    input_series:
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="a"}', values: 0+60x10 }
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="b"}', values: 0+60x10 }
      - { series: 'calmon_structural_drift{job="calmon",instance="a",stream="news \"x\""}', values: 0 0 1x5 0 }
      - { series: 'calmon_structural_drift{job="calmon",instance="b",stream="news \"x\""}', values: 0 0 1x5 0 }
      - { series: 'calmon_structural_drift{job="calmon",instance="a",stream="quiet"}', values: 0x10 }
      - series: 'calmon_incident_info{job="calmon",instance="a",stream="news \"x\"",kind="too_high",cause="unexplained"}'
        values: _ _ 1 1 stale
      - series: 'calmon_incident_info{job="calmon",instance="a",stream="news \"x\"",kind="overconfident",cause="prompt_edit"}'
        values: _ _ _ _ 1x3
      - { series: 'calmon_incident_size_points{job="calmon",instance="a",stream="news \"x\""}', values: _ _ 8.46x5 }
      - series: 'calmon_incident_onset_timestamp_seconds{job="calmon",instance="a",stream="news \"x\""}'
        values: _ _ 1772323200x5
      - { series: 'calmon_calibrator_compensating{job="calmon",instance="a",stream="news \"x\""}', values: 0x3 1x5 }
    alert_rule_test:
      - { eval_time: 1m, alertname: CalmonStructuralDrift }
      - eval_time: 2m
        alertname: CalmonStructuralDrift
        exp_alerts:
          - exp_labels: &news { job: calmon, stream: 'news "x"', severity: critical }
            exp_annotations:
              summary: The calibration of stream news "x" has drifted
              description: |-
                Its probabilities no longer mean what they did.
                Kind: too_high. Likely cause: unexplained.
                Size: 8.5 points of probability.
                Onset: 2026-03-01 00:00:00 +0000 UTC.
                The calibrator is not compensating.
              runbook: docs/runbook.md#calmonstructuraldrift
      - eval_time: 5m # revised, and still the same alert
        alertname: CalmonStructuralDrift
        exp_alerts:
          - exp_labels: *news
            exp_annotations:
              summary: The calibration of stream news "x" has drifted
              description: |-
                Its probabilities no longer mean what they did.
                Kind: overconfident. Likely cause: prompt_edit.
                Size: 8.5 points of probability.
                Onset: 2026-03-01 00:00:00 +0000 UTC.
                The calibrator is compensating.
              runbook: docs/runbook.md#calmonstructuraldrift
      - { eval_time: 8m, alertname: CalmonStructuralDrift }

  - name: the page holds while the only worker is replaced, and clears as soon as the new one says so
    interval: 1m
    input_series:
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="old"}', values: 0+60x4 stale }
      - { series: 'calmon_structural_drift{job="calmon",instance="old",stream="news"}', values: 1x4 stale }
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="new"}', values: _x20 1200+60x9 stale }
      - { series: 'calmon_structural_drift{job="calmon",instance="new",stream="news"}', values: _x20 1x4 0x4 stale }
    promql_expr_test:
      # Minutes 0 to 24, with no gap. When the new worker goes too, the old one's last word does not come back.
      - expr: count_over_time(ALERTS{alertname="CalmonStructuralDrift"}[1h])
        eval_time: 40m
        exp_samples:
          - labels: '{alertname="CalmonStructuralDrift",alertstate="firing",job="calmon",severity="critical",stream="news"}'
            value: 25

  - name: a worker that is cut off can neither clear a page nor hold one
    interval: 1m
    input_series:
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="cut-off"}', values: 0x10 }
      - { series: 'calmon_structural_drift{job="calmon",instance="cut-off",stream="recovered"}', values: 1x10 }
      - { series: 'calmon_structural_drift{job="calmon",instance="cut-off",stream="news"}', values: 0x10 }
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="a"}', values: 0+60x5 stale }
      - { series: 'calmon_structural_drift{job="calmon",instance="a",stream="recovered"}', values: 1 0x4 stale }
      - { series: 'calmon_structural_drift{job="calmon",instance="a",stream="news"}', values: 0 1x4 stale }
    promql_expr_test:
      - expr: &paged count by (namespace, job, stream) (ALERTS{alertname="CalmonStructuralDrift"})
        eval_time: 3m
        exp_samples: [{ labels: '{job="calmon",stream="news"}', value: 1 }]
      - { expr: *paged, eval_time: 9m, exp_samples: [{ labels: '{job="calmon",stream="news"}', value: 1 }] }

  - name: deployments that share a stream's name page apart, and a stream that ends stops paging
    interval: 1m
    input_series:
      - { series: 'calmon_report_timestamp_seconds{namespace="live",job="calmon",instance="a"}', values: 0+60x5 }
      - { series: 'calmon_structural_drift{namespace="live",job="calmon",instance="a",stream="default"}', values: 1x5 }
      - { series: 'calmon_report_timestamp_seconds{namespace="test",job="calmon",instance="b"}', values: 1+60x5 }
      - { series: 'calmon_structural_drift{namespace="test",job="calmon",instance="b",stream="default"}', values: 0x5 }
      - { series: 'calmon_report_timestamp_seconds{namespace="live",job="other",instance="c"}', values: 2+60x5 }
      - { series: 'calmon_structural_drift{namespace="live",job="other",instance="c",stream="default"}', values: 1 1 stale }
    promql_expr_test:
      - expr: *paged
        eval_time: 1m
        exp_samples:
          - { labels: '{namespace="live",job="calmon",stream="default"}', value: 1 }
          - { labels: '{namespace="live",job="other",stream="default"}', value: 1 }
      - expr: *paged
        eval_time: 2m
        exp_samples: [{ labels: '{namespace="live",job="calmon",stream="default"}', value: 1 }]

  - name: only a deployment with no worker left is down, and it is not also stuck
    interval: 1m
    input_series:
      - { series: 'calmon_worker_info{job="gone",instance="a"}', values: 1x5 stale }
      - { series: 'calmon_report_timestamp_seconds{job="gone",instance="a"}', values: 0+60x5 stale }
      - { series: 'up{job="calmon-never-started",instance="b"}', values: 0x30 }
      - { series: 'up{job="calmon",instance="c"}', values: 1x5 0x25 }
      - { series: 'calmon_worker_info{job="calmon",instance="c"}', values: 1x5 stale }
      - { series: 'calmon_worker_info{job="calmon",instance="d"}', values: _x9 1x21 }
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="c"}', values: 0+60x5 stale }
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="d"}', values: _x10 600+60x20 }
      - { series: 'up{job="database",instance="e"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 4m, alertname: CalmonDown }
      - eval_time: 12m
        alertname: CalmonDown
        exp_alerts:
          - exp_labels: { job: gone, severity: critical }
            exp_annotations:
              summary: No calmon worker of gone stays up
              description: &down Predictions are not being calibrated, and drift would go unseen. The inputs wait in Kafka.
              runbook: docs/runbook.md#calmondown
          - exp_labels: { job: calmon-never-started, severity: critical }
            exp_annotations:
              summary: No calmon worker of calmon-never-started stays up
              description: *down
              runbook: docs/runbook.md#calmondown
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertname="CalmonStuck",alertstate="firing"}[1h])', eval_time: 30m }

  - name: a worker that keeps crashing is down, although it answers, and one that restarts once is not
    interval: 1m
    input_series:
      - { series: 'calmon_worker_info{job="crashing",instance="a"}', values: 1x10 }
      - { series: 'calmon_worker_start_timestamp_seconds{job="crashing",instance="a"}', values: -5+60x10 }
      - { series: 'calmon_worker_info{job="restarted",instance="a"}', values: 1x10 }
      - { series: 'calmon_worker_start_timestamp_seconds{job="restarted",instance="a"}', values: -999x3 235x6 }
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="CalmonDown",alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{job="crashing"}', value: 1 }]

  - name: a report that grows old is a stuck judge
    interval: 1m
    input_series:
      - { series: 'calmon_worker_info{job="calmon",instance="a"}', values: 1x20 }
      - { series: 'calmon_stage_failed{job="calmon",instance="a",stage="judge"}', values: 0x20 }
      - { series: 'calmon_report_timestamp_seconds{job="calmon",instance="a"}', values: 0+60x5 300x15 }
    alert_rule_test:
      - { eval_time: 14m, alertname: CalmonStuck }
      - eval_time: 15m
        alertname: CalmonStuck
        exp_alerts:
          - exp_labels: { job: calmon, stage: judge, severity: critical }
            exp_annotations:
              summary: The judge stage of calmon makes no progress
              description: It has stopped, waits, hangs or cannot commit. The workers' /readyz and logs say why.
              runbook: docs/runbook.md#calmonstuck

  - name: each way of being stuck pages, and an idle stage or a single abort does not
    interval: 1m
    input_series:
      - { series: 'calmon_stage_failed{job="stopped",instance="a",stage="join"}', values: 1x20 }
      - { series: 'calmon_stage_failed{job="stopped",instance="b",stage="join"}', values: 0x20 }
      - { series: 'calmon_stage_turned_timestamp_seconds{job="hung",instance="a",stage="calibrate"}', values: 0x20 }
      - { series: 'calmon_stage_aborts_total{job="aborting",instance="a",stage="calibrate"}', values: 0+3x20 }
      - { series: 'calmon_stage_commits_total{job="aborting",instance="a",stage="calibrate"}', values: 7x20 }
      - { series: 'calmon_worker_info{job="no-report",instance="a"}', values: 1x20 }
      - { series: 'calmon_stage_turned_timestamp_seconds{job="idle",instance="a",stage="join"}', values: 0+60x20 }
      - { series: 'calmon_stage_aborts_total{job="idle",instance="a",stage="join"}', values: 0x5 1x15 }
      - { series: 'calmon_stage_commits_total{job="idle",instance="a",stage="join"}', values: 7x20 }
    promql_expr_test:
      - expr: count by (job, stage) (count_over_time(ALERTS{alertname="CalmonStuck",alertstate="firing"}[1h]))
        eval_time: 20m
        exp_samples:
          - { labels: '{job="stopped",stage="join"}', value: 1 }
          - { labels: '{job="hung",stage="calibrate"}', value: 1 }
          - { labels: '{job="aborting",stage="calibrate"}', value: 1 }
          - { labels: '{job="no-report",stage="judge"}', value: 1 }

  - name: workers that wait are stuck and not down, unless others take over from one that has no broker
    interval: 1m
    input_series:
      - { series: 'calmon_worker_info{job="away",instance="a"}', values: 1x20 }
      - { series: 'calmon_stage_waiting{job="away",instance="a",stage="calibrate"}', values: 1x20 }
      - { series: 'calmon_broker_up{job="away",instance="a",stage="calibrate"}', values: 0x20 }
      - { series: 'calmon_stage_waiting{job="registry",instance="a",stage="intake"}', values: 1x20 }
      - { series: 'calmon_broker_up{job="registry",instance="a",stage="intake"}', values: 1x20 }
      - { series: 'calmon_stage_waiting{job="registry",instance="b",stage="intake"}', values: 0x20 }
      - { series: 'calmon_stage_waiting{job="one-away",instance="a",stage="join"}', values: 1x20 }
      - { series: 'calmon_broker_up{job="one-away",instance="a",stage="join"}', values: 0x20 }
      - { series: 'calmon_stage_waiting{job="one-away",instance="b",stage="join"}', values: 0x20 }
      - { series: 'calmon_stage_waiting{job="brief",instance="a",stage="join"}', values: 1x3 0x16 }
    promql_expr_test:
      - expr: count by (alertname, job, stage) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CalmonStuck",job="away",stage="calibrate"}', value: 1 }
          - { labels: '{alertname="CalmonStuck",job="away",stage="judge"}', value: 1 }
          - { labels: '{alertname="CalmonStuck",job="registry",stage="intake"}', value: 1 }
          - { labels: '{alertname="CalmonBrokerUnreachable",job="away"}', value: 1 }
          - { labels: '{alertname="CalmonBrokerUnreachable",job="one-away"}', value: 1 }

  - name: lost input pages once from its first sample, for six hours, through a restart, and again at the next loss
    interval: 1m
    input_series:
      - { series: 'calmon_input_lost_timestamp_seconds{job="calmon",instance="a"}', values: _x10 600x20 stale }
      - { series: 'calmon_input_lost_timestamp_seconds{job="calmon",instance="b"}', values: _x11 600x19 stale }
      - { series: 'calmon_input_lost_timestamp_seconds{job="calmon",instance="c"}', values: _x60 600x319 22800x5 }
      - { series: 'calmon_input_lost_timestamp_seconds{job="long-ago",instance="d"}', values: -86400x20 }
      - { series: 'calmon_worker_info{job="never",instance="e"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 9m, alertname: CalmonInputLost }
      - &lost
        eval_time: 10m
        alertname: CalmonInputLost
        exp_alerts:
          - exp_labels: { job: calmon, severity: critical }
            exp_annotations:
              summary: Records left an input topic of calmon before they were read
              description: Retention or a deletion removed them. Serving goes on, but lost predictions never reach the output.
              runbook: docs/runbook.md#calmoninputlost
      - { <<: *lost, eval_time: 15m }
      - { <<: *lost, eval_time: 50m }
      - { <<: *lost, eval_time: 369m }
      - { eval_time: 370m, alertname: CalmonInputLost }
      - { <<: *lost, eval_time: 380m }

  - name: three deciles warn, one informs, and both last through a restart
    interval: 1m
    input_series:
      - series: 'calmon_drifting_deciles{job="calmon",instance="a",stream="news",direction="too_high"}'
        values: 3x19 stale
      - series: 'calmon_drifting_deciles{job="calmon",instance="b",stream="news",direction="too_high"}'
        values: 3x19 stale _x5 3x20
      - { series: 'calmon_drifting_deciles{job="calmon",instance="a",stream="mixed",direction="too_high"}', values: 2x45 }
      - { series: 'calmon_drifting_deciles{job="calmon",instance="a",stream="mixed",direction="too_low"}', values: 2x45 }
      - { series: 'calmon_drift_z_threshold{job="calmon",instance="a"}', values: 2.5x19 stale }
      - { series: 'calmon_drift_z{job="calmon",instance="a",stream="news",decile="7"}', values: -5x19 stale }
      - { series: 'calmon_drift_z{job="calmon",instance="a",stream="news",decile="8"}', values: 2.4x19 stale }
    alert_rule_test:
      - eval_time: 24m
        alertname: CalmonDecilesDrifting
        exp_alerts:
          - exp_labels: &warned { job: calmon, stream: news, severity: warning }
            exp_annotations:
              summary: 3 deciles of stream news have moved in one direction
              description: This may be the start of a drift. It also happens by chance a few times a year.
              runbook: docs/runbook.md#calmondecilesdrifting
      - eval_time: 24m
        alertname: CalmonDecileDrift
        exp_alerts:
          - exp_labels: { job: calmon, stream: news, decile: "7", severity: info }
            exp_annotations:
              summary: Decile 7 of stream news is beyond drift.z
              description: Its z is 2.0 times the threshold. One decile in twenty is beyond 1.96 by chance.
              runbook: docs/runbook.md#calmondeciledrift
      - { eval_time: 40m, alertname: CalmonDecileDrift }
    promql_expr_test:
      - expr: sum(count_over_time(ALERTS{alertname="CalmonDecilesDrifting",alertstate="firing"}[1h]))
        eval_time: 45m
        exp_samples: [{ labels: "{}", value: 31 }] # minutes 15 to 45, with no gap

  - name: the report's warnings about a stream
    interval: 1m
    input_series:
      - { series: 'calmon_structural_drift{job="calmon",instance="a",stream="news"}', values: 0x15 }
      - { series: 'calmon_structural_drift{job="calmon",instance="a",stream="quiet"}', values: 0x15 }
      - { series: 'calmon_stream_warning{job="calmon",instance="a",stream="quiet",code="score_shift"}', values: 1x15 }
      - { series: 'calmon_stream_warning{job="calmon",instance="a",stream="news",code="resolution_lost"}', values: 1x15 }
      - { series: 'calmon_stream_warning{job="calmon",instance="a",stream="news",code="standing_miscalibration"}', values: 1x15 }
      - { series: 'calmon_stream_warning{job="calmon",instance="a",stream="news",code="calibrator_creep"}', values: 1x15 }
      - { series: 'calmon_stream_warning{job="calmon",instance="a",stream="news",code="outcomes_stopped"}', values: 1x15 }
      - { series: 'calmon_stream_warning{job="calmon",instance="a",stream="news",code="low_coverage"}', values: 1x15 }
      - { series: 'calmon_stream_warning{job="calmon",instance="b",stream="news",code="one_class"}', values: 1x15 }
      - { series: 'calmon_stream_state{job="calmon",instance="a",stream="news",state="stale"}', values: 1x15 }
      - { series: 'calmon_stream_state{job="calmon",instance="a",stream="quiet",state="stale"}', values: 0x15 }
      - { series: 'calmon_stream_state{job="calmon",instance="a",stream="quiet",state="ok"}', values: 1x15 }
    alert_rule_test:
      - eval_time: 15m
        alertname: CalmonResolutionLost
        exp_alerts:
          - exp_labels: *warned
            exp_annotations:
              summary: Stream news no longer tells outcomes apart
              description: Recalibration cannot help. The fault is upstream, in the model or its inputs.
              runbook: docs/runbook.md#calmonresolutionlost
      - eval_time: 15m
        alertname: CalmonStandingMiscalibration
        exp_alerts:
          - exp_labels: *warned
            exp_annotations:
              summary: Stream news has been miscalibrated from the start
              description: Act on calibrated_probability, and check that an outcome of 1 means what the forecast predicts.
              runbook: docs/runbook.md#calmonstandingmiscalibration
      - eval_time: 15m
        alertname: CalmonCalibratorCreep
        exp_alerts:
          - exp_labels: *warned
            exp_annotations:
              summary: The calibrator of stream news pulls ever further one way
              description: It is hiding a slow decay of the model.
              runbook: docs/runbook.md#calmoncalibratorcreep
      - eval_time: 15m
        alertname: CalmonOutcomesStopped
        exp_alerts:
          - exp_labels: *warned
            exp_annotations:
              summary: Outcomes for stream news have stopped
              description: Forecasts still arrive, but drift cannot be seen without their outcomes.
              runbook: docs/runbook.md#calmonoutcomesstopped
      - eval_time: 15m
        alertname: CalmonLowCoverage
        exp_alerts:
          - exp_labels: *warned
            exp_annotations:
              summary: Too few forecasts of stream news get an outcome
              description: Those that do may not be typical, so its scores may be biased.
              runbook: docs/runbook.md#calmonlowcoverage
      - eval_time: 15m
        alertname: CalmonStreamStale
        exp_alerts:
          - exp_labels: *warned
            exp_annotations:
              summary: Stream news has no recent data
              description: Its figures describe the past.
              runbook: docs/runbook.md#calmonstreamstale

  - name: rejects are a share of each topic, however many workers report them
    interval: 1m
    input_series:
      - { series: 'calmon_records_read_total{job="calmon",instance="a",topic="predictions"}', values: 0+100x10 }
      - { series: 'calmon_records_rejected_total{job="calmon",instance="a",topic="predictions"}', values: 0+5x10 }
      - { series: 'calmon_records_read_total{job="calmon",instance="b",topic="predictions"}', values: 0+100x10 }
      - { series: 'calmon_records_rejected_total{job="calmon",instance="b",topic="predictions"}', values: 0+5x10 }
      - { series: 'calmon_records_read_total{job="calmon",instance="a",topic="outcomes"}', values: 0+1000x10 }
      - { series: 'calmon_records_rejected_total{job="calmon",instance="a",topic="outcomes"}', values: 0+5x10 }
    alert_rule_test:
      - eval_time: 10m
        alertname: CalmonRecordsRejected
        exp_alerts:
          - exp_labels: { job: calmon, topic: predictions, severity: warning }
            exp_annotations:
              summary: 5% of the records on predictions are rejected
              description: They are left out of the scores. calmon_rejected_total has the reasons, and the .rejected topic the records.
              runbook: docs/runbook.md#calmonrecordsrejected

  - name: lag is measured in time, so a busy stage may be many records behind
    interval: 1m
    input_series:
      - { series: 'calmon_stage_lag_records{job="calmon",instance="a",stage="join"}', values: 3000x25 }
      - { series: 'calmon_stage_lag_records{job="calmon",instance="b",stage="join"}', values: 3000x25 }
      - { series: 'calmon_stage_records_total{job="calmon",instance="a",stage="join"}', values: 0+600x25 }
      - { series: 'calmon_stage_lag_records{job="calmon",instance="a",stage="calibrate"}', values: 100000x25 }
      - { series: 'calmon_stage_records_total{job="calmon",instance="a",stage="calibrate"}', values: 0+6000000x25 }
      - { series: 'calmon_stage_lag_records{job="calmon",instance="a",stage="judge"}', values: 1x25 }
      - { series: 'calmon_stage_records_total{job="calmon",instance="a",stage="judge"}', values: 9x25 }
    alert_rule_test:
      - eval_time: 25m
        alertname: CalmonLagging
        exp_alerts:
          - exp_labels: { job: calmon, stage: join, severity: warning }
            exp_annotations:
              summary: The join stage of calmon is behind
              description: At its present rate it has 10m 0s of work waiting.
              runbook: docs/runbook.md#calmonlagging

  - name: limits, a lost broker and a shared job
    interval: 1m
    input_series:
      - { series: 'calmon_stage_state_bytes{job="calmon",instance="a",stage="join"}', values: 95x15 }
      - { series: 'calmon_join_memory_limit_bytes{job="calmon",instance="a"}', values: 100x15 }
      - { series: 'calmon_warning{job="calmon",instance="a",code="too_many_streams"}', values: 1x15 }
      - { series: 'calmon_broker_up{job="calmon",instance="a",stage="join"}', values: 0x15 }
      - { series: 'calmon_broker_up{job="calmon",instance="a",stage="judge"}', values: 0x15 }
      - { series: 'calmon_broker_up{job="calmon",instance="b",stage="join"}', values: 1x15 }
      - { series: 'calmon_worker_info{job="calmon",instance="a",name="first",version="1"}', values: 1x15 }
      - { series: 'calmon_worker_info{job="calmon",instance="b",name="second",version="1"}', values: 1x15 }
      - { series: 'calmon_warning{job="thinned",instance="c",code="thinning"}', values: 1x15 }
      - { series: 'calmon_stage_state_bytes{job="well",instance="d",stage="join"}', values: 80x15 }
      - { series: 'calmon_join_memory_limit_bytes{job="well",instance="d"}', values: 100x15 }
      - { series: 'calmon_broker_up{job="well",instance="d",stage="join"}', values: 1x13 0 1 }
      - { series: 'calmon_worker_info{job="well",instance="d",name="third",version="1"}', values: 1x15 }
      - { series: 'calmon_worker_info{job="well",instance="e",name="third",version="2"}', values: 1x15 }
    alert_rule_test:
      - eval_time: 15m
        alertname: CalmonMemoryLimit
        exp_alerts:
          - exp_labels: &deployment { job: calmon, severity: warning }
            exp_annotations:
              summary: The join of calmon has reached or is near join.max_memory
              description: &limit At the limit every prediction is still calibrated, but only a sample is joined, so drift takes longer to see.
              runbook: docs/runbook.md#calmonmemorylimit
          - exp_labels: { job: thinned, severity: warning }
            exp_annotations:
              summary: The join of thinned has reached or is near join.max_memory
              description: *limit
              runbook: docs/runbook.md#calmonmemorylimit
      - eval_time: 15m
        alertname: CalmonStreamLimit
        exp_alerts:
          - exp_labels: *deployment
            exp_annotations:
              summary: calmon has more streams than limits.streams
              description: Those beyond the limit are not watched.
              runbook: docs/runbook.md#calmonstreamlimit
      - eval_time: 15m
        alertname: CalmonBrokerUnreachable
        exp_alerts:
          - exp_labels: *deployment
            exp_annotations:
              summary: 1 of the workers of calmon cannot reach Kafka
              description: Any others take over their partitions. If none is left, CalmonStuck pages.
              runbook: docs/runbook.md#calmonbrokerunreachable
      - eval_time: 15m
        alertname: CalmonJobShared
        exp_alerts:
          - exp_labels: *deployment
            exp_annotations:
              summary: 2 deployments of calmon are scraped as the one job calmon
              description: The rules take them for one, and may miss a drift. Give each its own job label.
              runbook: docs/runbook.md#calmonjobshared
