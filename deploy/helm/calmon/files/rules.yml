# Made by `python -m deploy.generate`. Change deploy/generate/alerts.py, not this file.
groups:
- name: calmon-pages
  rules:
  - alert: CalmonStructuralDrift
    expr: |-
      (
        max by (cluster, namespace, job, stream) (
          (
            calmon_structural_drift
            or
            (last_over_time(calmon_structural_drift[1h]) unless on (cluster, namespace, job, instance) calmon_report_timestamp_seconds)
          )
          unless on (cluster, namespace, job, instance) (
            last_over_time(calmon_report_timestamp_seconds[1h])
            unless
            topk by (cluster, namespace, job) (1, last_over_time(calmon_report_timestamp_seconds[1h]))
          )
        )
      ) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: The calibration of stream {{ $labels.stream }} has drifted
      description: |-
        Its probabilities no longer mean what they did.
        {{- $stream := printf "{cluster=%q,namespace=%q,job=%q,stream=%q}" $labels.cluster $labels.namespace $labels.job $labels.stream }}
        {{ with printf "calmon_incident_info%[1]s or on (cluster, namespace, job, stream) last_over_time(calmon_incident_info%[1]s[1h])" $stream | query }}{{ with first . }}Kind: {{ .Labels.kind }}. Likely cause: {{ .Labels.cause }}.{{ end }}{{ end }}
        {{ with printf "calmon_incident_size_points%[1]s or on (cluster, namespace, job, stream) last_over_time(calmon_incident_size_points%[1]s[1h])" $stream | query }}{{ with first . }}Size: {{ printf "%.1f" .Value }} points of probability.{{ end }}{{ end }}
        {{ with printf "calmon_incident_onset_timestamp_seconds%[1]s or on (cluster, namespace, job, stream) last_over_time(calmon_incident_onset_timestamp_seconds%[1]s[1h])" $stream | query }}{{ with first . }}Onset: {{ humanizeTimestamp .Value }}.{{ end }}{{ end }}
        {{ with printf "calmon_calibrator_compensating%[1]s or on (cluster, namespace, job, stream) last_over_time(calmon_calibrator_compensating%[1]s[1h])" $stream | query }}{{ with first . }}The calibrator is {{ if not .Value }}not {{ end }}compensating.{{ end }}{{ end }}
      runbook: docs/runbook.md#calmonstructuraldrift
  - alert: CalmonDown
    expr: |-
      (
        0 * group by (cluster, namespace, job) (
          calmon_worker_info unless on (cluster, namespace, job, instance) (time() - calmon_worker_start_timestamp_seconds < 60)
        )
        or
        group by (cluster, namespace, job) (last_over_time(calmon_worker_info[1d]) or up{job=~".*calmon.*"} == 0)
      ) > 0
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: No calmon worker of {{ $labels.job }} stays up
      description: Predictions are not being calibrated, and drift would go unseen. The inputs wait in Kafka.
      runbook: docs/runbook.md#calmondown
  - alert: CalmonStuck
    expr: |-
      (
        max by (cluster, namespace, job, stage) (
          calmon_stage_failed == 1
          or
          group by (cluster, namespace, job, stage) (calmon_stage_waiting == 1 and calmon_broker_up == 1)
          or
          min by (cluster, namespace, job, stage) (calmon_stage_waiting) == 1
          or
          group by (cluster, namespace, job, stage) (time() - calmon_stage_turned_timestamp_seconds > 300)
          or
          group by (cluster, namespace, job, stage) (increase(calmon_stage_aborts_total[5m]) > 0 unless increase(calmon_stage_commits_total[5m]) > 0)
          or
          label_replace(
            group by (cluster, namespace, job) (last_over_time(calmon_worker_info[3m]))
            unless on (cluster, namespace, job)
            (time() - last_over_time(calmon_report_timestamp_seconds[5m]) < 300),
            "stage", "judge", "", ""
          )
          or
          calmon_stage_failed
        )
      ) > 0
    for: 5m
    keep_firing_for: 5m
    labels:
      severity: critical
    annotations:
      summary: The {{ $labels.stage }} stage of {{ $labels.job }} makes no progress
      description: It has stopped, waits, hangs or cannot commit. The workers' /readyz and logs say why.
      runbook: docs/runbook.md#calmonstuck
  - alert: CalmonInputLost
    expr: |-
      (
        max by (cluster, namespace, job) (
          time() - max_over_time(calmon_input_lost_timestamp_seconds[6h]) < bool 21600
          or
          0 * calmon_worker_info
        )
      ) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: Records left an input topic of {{ $labels.job }} before they were read
      description: Retention or a deletion removed them. Serving goes on, but lost predictions never reach the output.
      runbook: docs/runbook.md#calmoninputlost
- name: calmon-streams
  rules:
  - alert: CalmonDecilesDrifting
    expr: |-
      (
        max by (cluster, namespace, job, stream) (calmon_drifting_deciles)
      ) > 2
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value }} deciles of stream {{ $labels.stream }} have moved in one direction'
      description: This may be the start of a drift. It also happens by chance a few times a year.
      runbook: docs/runbook.md#calmondecilesdrifting
  - alert: CalmonResolutionLost
    expr: |-
      (
        max by (cluster, namespace, job, stream) (
          calmon_stream_warning{code=~"resolution_lost"} or 0 * calmon_structural_drift
        )
      ) > 0
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: Stream {{ $labels.stream }} no longer tells outcomes apart
      description: Recalibration cannot help. The fault is upstream, in the model or its inputs.
      runbook: docs/runbook.md#calmonresolutionlost
  - alert: CalmonStandingMiscalibration
    expr: |-
      (
        max by (cluster, namespace, job, stream) (
          calmon_stream_warning{code=~"standing_miscalibration|inverted_outcomes"} or 0 * calmon_structural_drift
        )
      ) > 0
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: Stream {{ $labels.stream }} has been miscalibrated from the start
      description: Act on calibrated_probability, and check that an outcome of 1 means what the forecast predicts.
      runbook: docs/runbook.md#calmonstandingmiscalibration
  - alert: CalmonCalibratorCreep
    expr: |-
      (
        max by (cluster, namespace, job, stream) (
          calmon_stream_warning{code=~"calibrator_creep"} or 0 * calmon_structural_drift
        )
      ) > 0
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: The calibrator of stream {{ $labels.stream }} pulls ever further one way
      description: It is hiding a slow decay of the model.
      runbook: docs/runbook.md#calmoncalibratorcreep
  - alert: CalmonOutcomesStopped
    expr: |-
      (
        max by (cluster, namespace, job, stream) (
          calmon_stream_warning{code=~"outcomes_stopped"} or 0 * calmon_structural_drift
        )
      ) > 0
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: Outcomes for stream {{ $labels.stream }} have stopped
      description: Forecasts still arrive, but drift cannot be seen without their outcomes.
      runbook: docs/runbook.md#calmonoutcomesstopped
  - alert: CalmonLowCoverage
    expr: |-
      (
        max by (cluster, namespace, job, stream) (
          calmon_stream_warning{code=~"low_coverage|one_class|executed_only"} or 0 * calmon_structural_drift
        )
      ) > 0
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: Too few forecasts of stream {{ $labels.stream }} get an outcome
      description: Those that do may not be typical, so its scores may be biased.
      runbook: docs/runbook.md#calmonlowcoverage
  - alert: CalmonStreamStale
    expr: |-
      (
        max by (cluster, namespace, job, stream) (calmon_stream_state{state="stale"})
      ) > 0
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: Stream {{ $labels.stream }} has no recent data
      description: Its figures describe the past.
      runbook: docs/runbook.md#calmonstreamstale
  - alert: CalmonDecileDrift
    expr: |-
      (
        max by (cluster, namespace, job, stream, decile) (abs(calmon_drift_z))
        / on (cluster, namespace, job) group_left ()
        max by (cluster, namespace, job) (calmon_drift_z_threshold)
      ) > 1
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: info
    annotations:
      summary: Decile {{ $labels.decile }} of stream {{ $labels.stream }} is beyond drift.z
      description: Its z is {{ printf "%.1f" $value }} times the threshold. One decile in twenty is beyond 1.96 by chance.
      runbook: docs/runbook.md#calmondeciledrift
- name: calmon-pipeline
  rules:
  - alert: CalmonRecordsRejected
    expr: |-
      (
        max by (cluster, namespace, job, topic) (
          increase(calmon_records_rejected_total[1h]) / clamp_min(increase(calmon_records_read_total[1h]), 1)
        )
      ) > 0.01
    for: 5m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ humanizePercentage $value }} of the records on {{ $labels.topic }} are rejected'
      description: They are left out of the scores. calmon_rejected_total has the reasons, and the .rejected topic the records.
      runbook: docs/runbook.md#calmonrecordsrejected
  - alert: CalmonLagging
    expr: |-
      (
        sum by (cluster, namespace, job, stage) (calmon_stage_lag_records)
        /
        clamp_min(sum by (cluster, namespace, job, stage) (rate(calmon_stage_records_total[5m])), 1)
      ) > 300
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: The {{ $labels.stage }} stage of {{ $labels.job }} is behind
      description: At its present rate it has {{ humanizeDuration $value }} of work waiting.
      runbook: docs/runbook.md#calmonlagging
  - alert: CalmonMemoryLimit
    expr: |-
      (
        max by (cluster, namespace, job) (
          calmon_stage_state_bytes{stage="join"} / on (cluster, namespace, job, instance) calmon_join_memory_limit_bytes
          or
          calmon_warning{code="thinning"}
        )
      ) > 0.9
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: The join of {{ $labels.job }} has reached or is near join.max_memory
      description: At the limit every prediction is still calibrated, but only a sample is joined, so drift takes longer to see.
      runbook: docs/runbook.md#calmonmemorylimit
  - alert: CalmonStreamLimit
    expr: |-
      (
        max by (cluster, namespace, job) (calmon_warning{code="too_many_streams"} or 0 * calmon_worker_info)
      ) > 0
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.job }} has more streams than limits.streams'
      description: Those beyond the limit are not watched.
      runbook: docs/runbook.md#calmonstreamlimit
  - alert: CalmonBrokerUnreachable
    expr: |-
      (
        sum by (cluster, namespace, job) (1 - min by (cluster, namespace, job, instance) (calmon_broker_up))
      ) > 0
    for: 2m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value }} of the workers of {{ $labels.job }} cannot reach Kafka'
      description: Any others take over their partitions. If none is left, CalmonStuck pages.
      runbook: docs/runbook.md#calmonbrokerunreachable
  - alert: CalmonJobShared
    expr: |-
      (
        count by (cluster, namespace, job) (group by (cluster, namespace, job, name) (calmon_worker_info))
      ) > 1
    for: 15m
    keep_firing_for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value }} deployments of calmon are scraped as the one job {{ $labels.job }}'
      description: The rules take them for one, and may miss a drift. Give each its own job label.
      runbook: docs/runbook.md#calmonjobshared
- name: calmon-marker
  rules:
  - record: calmon:rules_loaded:bool
    expr: vector(1)
