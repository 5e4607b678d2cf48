# promtool test rules docker/prometheus/rules_test.yml
# Each test lists all that fires, so it also shows what stays quiet.
rule_files: [rules.yml]

tests:
  - name: healthy traffic
    interval: 1m
    input_series:
      - &up { series: 'up{job="demur"}', values: 1x900 }
      - &limit { series: 'demur_drift_limit{model="m",version="1"}', values: 0.088x900 }
      - &expected { series: 'demur_expected_accept_rate{model="m",version="1"}', values: 0.9x900 }
      - &scored { series: 'demur_ood_p_value_count{model="m",version="1"}', values: 0+100x60 }
      - &accepted { series: 'demur_decisions_total{model="m",version="1",action="accept"}', values: 0+85x60 }
      - &referred { series: 'demur_decisions_total{model="m",version="1",action="refer"}', values: 0+15x60 }
      - { series: 'demur_ood_p_value_bucket{model="m",version="1",le="0.05"}', values: 0+8x60 }
      - { series: 'demur_errors_total{code="inference_failed",status="500"}', values: 0+0.5x60 }
      - { series: 'demur_errors_total{code="overloaded",status="503"}', values: 0+0.5x60 }
      - { series: 'demur_errors_total{code="bad_image",status="422"}', values: 0+9x60 }
      - { series: 'demur_errors_total{code="not_found",status="404"}', values: 0+90x60 }
      - { series: 'demur_request_seconds_bucket{model="m",le="0.5"}', values: 0+99.5x60 }
      - &within_1s { series: 'demur_request_seconds_bucket{model="m",le="1.0"}', values: 0+100x60 }
      - &requests { series: 'demur_request_seconds_bucket{model="m",le="+Inf"}', values: 0+100x60 }
    promql_expr_test:
      - { expr: &firing 'count by (alertname, source) (ALERTS{alertstate="firing"})', eval_time: 30m }

  - name: drift fires, and clears soon after it ends
    interval: 1m
    input_series:
      - *up
      - *limit
      - *scored
      - { series: 'demur_ood_p_value_bucket{model="m",version="1",le="0.05"}', values: 0+10x30 305+5x29 }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: &drift [{ labels: '{alertname="DemurDrift"}', value: 1 }] }
      - { expr: *firing, eval_time: 40m }

  - name: a quiet site hears of drift after 500 images, and not before
    interval: 1m
    input_series:
      - *up
      - *limit
      - { series: 'demur_ood_p_value_count{model="m",version="1"}', values: 0+1x900 }
      - { series: 'demur_ood_p_value_bucket{model="m",version="1",le="0.05"}', values: 0+0.5x900 }
    promql_expr_test:
      - { expr: *firing, eval_time: 495m }
      - { expr: *firing, eval_time: 510m, exp_samples: *drift }

  - name: a class that grows or vanishes is a new mix, unless that is its site's own
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_class_share_low{model="m",version="1",class="a"}', values: 0.2x60 }
      - { series: 'demur_class_share_high{model="m",version="1",class="a"}', values: 0.6x60 }
      - { series: 'demur_class_share_low{model="m",version="1",class="a",source="odd"}', values: 0.7x60 }
      - { series: 'demur_class_share_high{model="m",version="1",class="a",source="odd"}', values: 1x60 }
      - { series: 'demur_predictions_total{model="m",version="1",class="a",source="usual"}', values: 0+40x60 }
      - { series: 'demur_predictions_total{model="m",version="1",class="b",source="usual"}', values: 0+60x60 }
      - { series: 'demur_predictions_total{model="m",version="1",class="a",source="odd"}', values: 0+90x60 }
      - { series: 'demur_predictions_total{model="m",version="1",class="b",source="odd"}', values: 0+10x60 }
      - { series: 'demur_predictions_total{model="m",version="1",class="a",source="more"}', values: 0+40x30 1290+90x29 }
      - { series: 'demur_predictions_total{model="m",version="1",class="b",source="more"}', values: 0+60x30 1810+10x29 }
      - { series: 'demur_predictions_total{model="m",version="1",class="a",source="none"}', values: 0+40x30 1200x29 }
      - { series: 'demur_predictions_total{model="m",version="1",class="b",source="none"}', values: 0+60x60 }
      - { series: 'demur_predictions_total{model="m",version="1",class="a",source="few"}', values: 0+5x60 }
      - { series: 'demur_predictions_total{model="m",version="1",class="b",source="few"}', values: 0x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m }
      - expr: *firing
        eval_time: 55m
        exp_samples:
          - { labels: '{alertname="DemurClassMix",source="more"}', value: 1 }
          - { labels: '{alertname="DemurClassMix",source="none"}', value: 1 }

  - name: replicas add up, and sources stay apart
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_drift_limit{model="m",version="1",instance="a"}', values: 0.088x60 }
      - { series: 'demur_drift_limit{model="m",version="1",instance="b"}', values: 0.088x60 }
      - { series: 'demur_ood_p_value_count{model="m",version="1",source="old",instance="a"}', values: 0+1000x60 }
      - { series: 'demur_ood_p_value_bucket{model="m",version="1",source="old",instance="a",le="0.05"}', values: 0+50x60 }
      - { series: 'demur_ood_p_value_count{model="m",version="1",source="new",instance="a"}', values: 0+10x60 }
      - { series: 'demur_ood_p_value_bucket{model="m",version="1",source="new",instance="a",le="0.05"}', values: 0+2x60 }
      - { series: 'demur_ood_p_value_count{model="m",version="1",source="new",instance="b"}', values: 0+10x60 }
      - { series: 'demur_ood_p_value_bucket{model="m",version="1",source="new",instance="b",le="0.05"}', values: 0+2x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 35m, exp_samples: [{ labels: '{alertname="DemurDrift",source="new"}', value: 1 }] }

  - name: a stratum is compared with its own calibration, and traffic with no source with all of it
    interval: 1m
    input_series:
      - *up
      - *limit
      - *expected
      - { series: 'demur_drift_limit{model="m",version="1",source="odd"}', values: 0.3x60 }
      - { series: 'demur_stratum_accept_rate{model="m",version="1",source="odd",stratum="odd"}', values: 0.5x60 }
      - { series: 'demur_ood_p_value_count{model="m",version="1",source="odd"}', values: 0+100x60 }
      - { series: 'demur_ood_p_value_bucket{model="m",version="1",source="odd",le="0.05"}', values: 0+20x30 640+40x29 }
      - { series: 'demur_decisions_total{model="m",version="1",source="odd",action="accept"}', values: 0+50x60 }
      - { series: 'demur_decisions_total{model="m",version="1",source="odd",action="refer"}', values: 0+50x60 }
      - { series: 'demur_decisions_total{model="m",version="1",source="unnamed",action="accept"}', values: 0x60 }
      - { series: 'demur_decisions_total{model="m",version="1",source="unnamed",action="refer"}', values: 0+100x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 25m, exp_samples: [&unnamed { labels: '{alertname="DemurAcceptRate",source="unnamed"}', value: 1 }] }
      - { expr: *firing, eval_time: 55m, exp_samples: [*unnamed, { labels: '{alertname="DemurDrift",source="odd"}', value: 1 }] }

  - name: a model that answers only series is healthy until it refers too many
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_expected_accept_rate{model="m",version="1"}', values: 0x120 }
      - { series: 'demur_series_accept_rate{model="m",version="1"}', values: 0.95x120 }
      - { series: 'demur_decisions_total{model="m",version="1",action="accept"}', values: 0x120 }
      - { series: 'demur_series_total{model="m",version="1",action="accept"}', values: 0+95x30 2850x89 }
      - { series: 'demur_series_total{model="m",version="1",action="more"}', values: 0+200x120 }
      - { series: 'demur_series_total{model="m",version="1",action="refer"}', values: 0+5x30 250+100x89 }
      - { series: 'demur_errors_total{code="inference_failed",status="500"}', values: 0+0.5x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m }
      - { expr: *firing, eval_time: 60m, exp_samples: [{ labels: '{alertname="DemurAcceptRate"}', value: 1 }] }

  - name: a model that refuses everything
    interval: 1m
    input_series:
      - *up
      - *expected
      - { series: 'demur_decisions_total{model="m",version="1",action="accept"}', values: 0x60 }
      - { series: 'demur_decisions_total{model="m",version="1",action="refer"}', values: 0+100x60 }
      - { series: 'demur_expected_accept_rate{model="other",version="1"}', values: 0x60 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DemurAcceptRate"}', value: 1 }
          - { labels: '{alertname="DemurUncertified"}', value: 1 }

  - name: down when the last replica fails, and when there is none to find
    interval: 1m
    input_series:
      - { series: 'up{job="demur",instance="a"}', values: 0x20 }
      - { series: 'up{job="demur",instance="b"}', values: 1x10 0x9 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m }
      - { expr: *firing, eval_time: 15m, exp_samples: &down [{ labels: '{alertname="DemurDown"}', value: 1 }] }
      - { expr: *firing, eval_time: 40m, exp_samples: *down }

  - name: a reload fails, and a later one succeeds
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_reload_failed{instance="a"}', values: 0x9 1x9 0x9 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m }
      - { expr: *firing, eval_time: 15m, exp_samples: [{ labels: '{alertname="DemurReloadFailed"}', value: 1 }] }
      - { expr: *firing, eval_time: 25m }

  - name: every image fails, so that none is answered
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_decisions_total{model="m",version="1",action="accept"}', values: 0x60 }
      - { series: 'demur_errors_total{code="decision_log_failed",status="500"}', values: 0+1x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [{ labels: '{alertname="DemurErrors"}', value: 1 }] }

  - name: bad requests
    interval: 1m
    input_series:
      - *up
      - *accepted
      - *referred
      - { series: 'demur_errors_total{code="version_mismatch",status="409"}', values: 0+11x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [{ labels: '{alertname="DemurBadRequests"}', value: 1 }] }

  - name: slow answers
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_request_seconds_bucket{model="m",le="0.5"}', values: 0+98x60 }
      - *within_1s
      - *requests
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [{ labels: '{alertname="DemurLatency"}', value: 1 }] }

  - name: overload
    interval: 1m
    input_series:
      - *up
      - *accepted
      - *referred
      - { series: 'demur_errors_total{code="overloaded",status="503"}', values: 0+2x60 }
    promql_expr_test:
      - { expr: *firing, eval_time: 20m, exp_samples: [{ labels: '{alertname="DemurOverload"}', value: 1 }] }

  - name: a refuted bound fires once for all replicas, and its alarm adds nothing
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_monitor_verdict{model="m",version="1",risk="0.01",bound="errors",verdict="watching",instance="a"}', values: 1x9 0x20 }
      - { series: 'demur_monitor_verdict{model="m",version="1",risk="0.01",bound="errors",verdict="refuted",instance="a"}', values: 0x9 1x20 }
      - { series: 'demur_monitor_verdict{model="m",version="1",risk="0.01",bound="errors",verdict="refuted",instance="b"}', values: 0x9 1x20 }
      - { series: 'demur_monitor_alarm{model="m",version="1",risk="0.01",bound="errors"}', values: 0x14 1x15 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 10m, exp_samples: &refuted [{ labels: '{alertname="DemurRefuted"}', value: 1 }] }
      - { expr: *firing, eval_time: 20m, exp_samples: *refuted }

  - name: a change after a good past
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_monitor_verdict{model="m",version="1",risk="0.01",bound="critical_misses",verdict="refuted"}', values: 0x30 }
      - { series: 'demur_monitor_alarm{model="m",version="1",risk="0.01",bound="critical_misses"}', values: 0x9 1x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 10m, exp_samples: [{ labels: '{alertname="DemurRecentFailures"}', value: 1 }] }

  - name: an urgent case may wait an hour, a referral three days, and an audit case for ever
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_review_oldest_seconds{priority="urgent"}', values: 0+60x120 }
      - { series: 'demur_review_oldest_seconds{priority="referred"}', values: 253800+60x120 }
      - { series: 'demur_review_oldest_seconds{priority="audit"}', values: 900000+60x120 }
    promql_expr_test:
      - { expr: *firing, eval_time: 60m }
      - { expr: *firing, eval_time: 70m, exp_samples: [{ labels: '{alertname="DemurReviewBacklog"}', value: 1 }] }
      - { expr: *firing, eval_time: 100m, exp_samples: [{ labels: '{alertname="DemurReviewBacklog"}', value: 2 }] }

  - name: a review store that is away, then loses audit cases, fills up, and refuses a case
    interval: 1m
    input_series:
      - *up
      - { series: 'demur_review_store_up{instance="a"}', values: 1x90 }
      - { series: 'demur_review_store_up{instance="b"}', values: 1x9 0x9 1x70 }
      - { series: demur_review_missed_total, values: 0x29 3x60 }
      - { series: demur_review_image_bytes, values: 89x59 91x9 89x20 }
      - { series: 'demur_errors_total{code="review_store_full",status="507"}', values: 0x79 1x10 }
      - { series: demur_review_limit_bytes, values: 100x90 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m }
      - { expr: *firing, eval_time: 15m, exp_samples: &store [{ labels: '{alertname="DemurReviewStore"}', value: 1 }] }
      - { expr: *firing, eval_time: 25m }
      - { expr: *firing, eval_time: 35m, exp_samples: &room [{ labels: '{alertname="DemurReviewRoom"}', value: 1 }] }
      - { expr: *firing, eval_time: 55m }
      - { expr: *firing, eval_time: 65m, exp_samples: *room }
      - { expr: *firing, eval_time: 83m, exp_samples: *store }
