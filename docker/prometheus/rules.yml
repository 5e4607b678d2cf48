groups:
  - name: demur
    rules:
      # Each share is over the shortest of three windows that holds 500 answers: a busy site
      # hears soon, a quiet one still hears, and neither hears from too few.
      - record: demur:low_p_value:share
        expr: |
          sum by (model, version, source) (increase(demur_ood_p_value_bucket{le="0.05"}[10m]))
            / (sum by (model, version, source) (increase(demur_ood_p_value_count[10m])) >= 500)
          or
          sum by (model, version, source) (increase(demur_ood_p_value_bucket{le="0.05"}[1h]))
            / (sum by (model, version, source) (increase(demur_ood_p_value_count[1h])) >= 500)
          or
          sum by (model, version, source) (increase(demur_ood_p_value_bucket{le="0.05"}[1d]))
            / (sum by (model, version, source) (increase(demur_ood_p_value_count[1d])) >= 500)

      - record: demur:guessed:share
        expr: |
          sum by (model, version, source, class) (increase(demur_predictions_total[10m]))
            / ignoring (class) group_left ()
              (sum by (model, version, source) (increase(demur_predictions_total[10m])) >= 500)
          or
          sum by (model, version, source, class) (increase(demur_predictions_total[1h]))
            / ignoring (class) group_left ()
              (sum by (model, version, source) (increase(demur_predictions_total[1h])) >= 500)
          or
          sum by (model, version, source, class) (increase(demur_predictions_total[1d]))
            / ignoring (class) group_left ()
              (sum by (model, version, source) (increase(demur_predictions_total[1d])) >= 500)

      - record: demur:accepted:share
        expr: |
          sum by (model, version, source) (increase(demur_decisions_total{action="accept"}[10m]))
            / (sum by (model, version, source) (increase(demur_decisions_total[10m])) >= 500)
          or
          sum by (model, version, source) (increase(demur_decisions_total{action="accept"}[1h]))
            / (sum by (model, version, source) (increase(demur_decisions_total[1h])) >= 500)
          or
          sum by (model, version, source) (increase(demur_decisions_total{action="accept"}[1d]))
            / (sum by (model, version, source) (increase(demur_decisions_total[1d])) >= 500)

      - record: demur:series_accepted:share
        expr: |
          sum by (model, version, source) (increase(demur_series_total{action="accept"}[1h]))
            / (sum by (model, version, source) (increase(demur_series_total{action!="more"}[1h])) >= 500)
          or
          sum by (model, version, source) (increase(demur_series_total{action="accept"}[1d]))
            / (sum by (model, version, source) (increase(demur_series_total{action!="more"}[1d])) >= 500)

      - record: demur:answers:rate5m
        expr: |
          (sum(rate(demur_decisions_total[5m])) or vector(0))
            + (sum(rate(demur_series_total[5m])) or vector(0))
            + (sum(rate(demur_upscales_total[5m])) or vector(0))

      # A source that is a stratum is compared with its own calibration images.
      - alert: DemurDrift
        expr: |
          (
            demur:low_p_value:share - max by (model, version, source) (demur_drift_limit)
            or
            demur:low_p_value:share
              - on (model, version) group_left max by (model, version) (demur_drift_limit{source=""})
          ) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The input of {{ $labels.model }} has drifted, so its certificate does not apply."
          runbook: docs/runbook.md#demurdrift

      - alert: DemurClassMix
        expr: |
          count by (model, version, source) (
            (
              demur:guessed:share - max by (model, version, source, class) (demur_class_share_high)
              or
              demur:guessed:share - on (model, version, class) group_left
                max by (model, version, class) (demur_class_share_high{source=""})
            ) > 0
            or
            (
              demur:guessed:share - max by (model, version, source, class) (demur_class_share_low)
              or
              demur:guessed:share - on (model, version, class) group_left
                max by (model, version, class) (demur_class_share_low{source=""})
            ) < 0
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The class mix of {{ $labels.model }} is not the one that it was certified for."
          runbook: docs/runbook.md#demurclassmix

      - alert: DemurAcceptRate
        expr: |
          abs(
            demur:accepted:share - max by (model, version, source) (demur_stratum_accept_rate{source!=""})
            or
            demur:accepted:share
              - on (model, version) group_left max by (model, version) (demur_expected_accept_rate)
          ) > 0.1
          or
          abs(
            demur:series_accepted:share - max by (model, version, source) (demur_series_accept_rate{source!=""})
            or
            demur:series_accepted:share
              - on (model, version) group_left max by (model, version) (demur_series_accept_rate{source=""})
          ) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The accept rate of {{ $labels.model }} is over 10 points from its calibration's."
          runbook: docs/runbook.md#demuracceptrate

      - alert: DemurUncertified
        expr: |
          (max by (model, version) (demur_series_accept_rate) > 0
            or max by (model, version) (demur_expected_accept_rate)) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} has no certificate, and refers every image."
          runbook: docs/runbook.md#demuruncertified

      - alert: DemurDown
        expr: |
          max(up{job="demur"}) == 0 or absent(up{job="demur"})
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No demur replica can be scraped."
          runbook: docs/runbook.md#demurdown

      - alert: DemurReloadFailed
        expr: |
          demur_reload_failed == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} could not reload, and still serves its old models."
          runbook: docs/runbook.md#demurreloadfailed

      - alert: DemurErrors
        expr: |
          sum(rate(demur_errors_total{status="500"}[5m]))
            > 0.01 * demur:answers:rate5m
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The server fails on more than 1 image for each 100 that it answers."
          runbook: docs/runbook.md#demurerrors

      - alert: DemurBadRequests
        expr: |
          sum(rate(demur_errors_total{status=~"4..", code!~"not_found|client_gone"}[15m]))
            > 0.1 * avg_over_time(demur:answers:rate5m[15m])
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "More than 1 request is refused for each 10 images answered."
          runbook: docs/runbook.md#demurbadrequests

      - alert: DemurLatency
        expr: |
          histogram_quantile(0.99, sum by (model, le) (rate(demur_request_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The 99th percentile of {{ $labels.model }} is over 0.5 s."
          runbook: docs/runbook.md#demurlatency

      - alert: DemurOverload
        expr: |
          sum(rate(demur_errors_total{code=~"overloaded|deadline_exceeded"}[5m]))
            > 0.01 * demur:answers:rate5m
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The server sheds more than 1 request for each 100 images that it answers."
          runbook: docs/runbook.md#demuroverload

      # Replicas of one store report the same values, so these take the highest, not the sum.
      - alert: DemurRefuted
        expr: |
          max by (model, version, risk, bound, stratum) (demur_monitor_verdict{verdict="refuted"}) == 1
        labels: { severity: critical }
        annotations:
          summary: "Reviewers' labels refute the bound on {{ $labels.bound }} of {{ $labels.model }}."
          runbook: docs/runbook.md#demurrefuted

      - alert: DemurRecentFailures
        expr: |
          max by (model, version, risk, bound, stratum) (demur_monitor_alarm) == 1
            unless on (model, version, risk, bound, stratum) demur_monitor_verdict{verdict="refuted"} == 1
        labels: { severity: critical }
        annotations:
          summary: "The latest labels show far more {{ $labels.bound }} than {{ $labels.model }} is certified for."
          runbook: docs/runbook.md#demurrecentfailures

      - alert: DemurReviewBacklog
        expr: |
          max by (priority) (demur_review_oldest_seconds{priority="urgent"}) > 3600
          or
          max by (priority) (demur_review_oldest_seconds{priority="referred"}) > 3 * 86400
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The oldest {{ $labels.priority }} case has waited {{ $value | humanizeDuration }}."
          runbook: docs/runbook.md#demurreviewbacklog

      - alert: DemurReviewStore
        expr: |
          min(demur_review_store_up) == 0
          or
          sum(increase(demur_errors_total{code=~"review_store_.*"}[10m])) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The review store cannot take cases, so images that need a person are refused."
          runbook: docs/runbook.md#demurreviewstore

      - alert: DemurReviewRoom
        expr: |
          max(demur_review_image_bytes / demur_review_limit_bytes) > 0.9
          or
          sum(increase(demur_review_missed_total[10m])) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The review store is over 90% full, or has missed audit cases."
          runbook: docs/runbook.md#demurreviewroom
