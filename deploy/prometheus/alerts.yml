# Every selector reports the figures that live in Redis, so those are combined with max, not sum.
groups:
  - name: upperhand-service
    rules:
      - alert: UpperhandDown
        expr: up{job=~".*upperhand.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A selector or trainer cannot be scraped.
          runbook: Read its last log line, which names the key or address at fault.

      - alert: UpperhandStalled
        expr: time() - upperhand_last_progress_timestamp_seconds > 120
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A selector has committed nothing for two minutes.
          runbook: Run `upperhand doctor`; if Kafka and Redis are well, restart the selector, which loses nothing.

      - alert: UpperhandDependencyDown
        expr: upperhand_dependency_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Kafka, Redis or the schema registry does not answer a selector.
          runbook: Mend the server that the `dependency` label names; the selector resumes by itself.

      - alert: UpperhandLagging
        expr: max by (job) (upperhand_closing_delay_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Input has been over a minute behind for five minutes.
          runbook: Add selectors, up to the number of partitions, unless it is Redis whose core is full.

      - alert: UpperhandOverloaded
        expr: sum by (job, experiment) (increase(upperhand_fallbacks_total{reason="overloaded"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Requests get an arm but are not recorded.
          runbook: Shorten `window`, or raise `max_open` and Redis's memory.

      - alert: UpperhandRedisNearlyFull
        expr: max by (job) (upperhand_redis_memory_bytes / (upperhand_redis_max_memory_bytes > 0)) > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Redis uses over 85% of its `maxmemory`.
          runbook: Give Redis more memory, or shorten `window`; never turn on eviction.

      - alert: UpperhandManyRejected
        expr: |
          sum by (job) (increase(upperhand_rejected_total[10m])) > 10
          unless
          sum by (job) (increase(upperhand_rejected_total[10m]))
            < 0.01 * sum by (job) (increase(upperhand_requests_total[10m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over one message is rejected for each 100 requests.
          runbook: Read the `rejected` topic, where each message has its cause, and mend the producer.

      - alert: UpperhandInputLost
        expr: sum by (job, topic) (increase(upperhand_lost_offsets_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: Kafka deleted input before it was read.
          runbook: Raise the topic's `retention.ms` above the longest outage; those events are gone.

      - alert: UpperhandRedisWentBack
        expr: sum by (job) (increase(upperhand_recoveries_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: Redis lost writes that it had acknowledged.
          runbook: Expected after `upperhand rebuild`. Otherwise look for a failover or restart, and check persistence with `upperhand doctor`.

  - name: upperhand-experiments
    rules:
      - record: arm:upperhand_selections:max
        expr: max by (job, experiment, arm) (upperhand_selections_total)
      - record: arm:upperhand_pulls:max
        expr: max by (job, experiment, arm) (upperhand_pulls_total)
      # Unlike increase(), these count what a new arm got before its first scrape.
      - record: arm:upperhand_selections:last1h
        expr: arm:upperhand_selections:max - (arm:upperhand_selections:max offset 1h or 0 * arm:upperhand_selections:max)
      - record: arm:upperhand_pulls:last1h
        expr: arm:upperhand_pulls:max - (arm:upperhand_pulls:max offset 1h or 0 * arm:upperhand_pulls:max)
      - record: experiment:upperhand_pulls:increase30m
        expr: sum by (job, experiment) (delta(arm:upperhand_pulls:max[30m]))
      # When an arm was first due 20 pulls, at the rate of its experiment, and had none. The time is
      # held until its next pull, because the policy soon all but stops selecting such an arm.
      - record: arm:upperhand_unshown_since:timestamp
        expr: |
          (
            arm:upperhand_unshown_since:timestamp
            or
            time() + 0 * (
              arm:upperhand_selections:last1h * on (job, experiment) group_left clamp_max(
                sum by (job, experiment) (arm:upperhand_pulls:last1h)
                  / sum by (job, experiment) (arm:upperhand_selections:last1h),
                1
              ) >= 20
            )
          )
          and arm:upperhand_pulls:last1h == 0
          and max by (job, experiment, arm) (upperhand_arm_in_play) == 1

      # Impressions that are merely late arrive within one window.
      - alert: UpperhandArmNeverShown
        expr: |
          time() - arm:upperhand_unshown_since:timestamp
            > on (job, experiment) group_left max by (job, experiment) (upperhand_window_seconds)
        labels: { severity: warning }
        annotations:
          summary: An arm is selected but never shown, while others are.
          runbook: Check that the arm renders and sends its impression, or `upperhand arms pause` it.

      # A quiet experiment's silence means nothing until 20 rewards were due at its usual rate.
      - alert: UpperhandRewardsStopped
        expr: |
          (
            experiment:upperhand_pulls:increase30m
              * sum by (job, experiment) (increase(upperhand_rewards_total[1d]))
              / sum by (job, experiment) (delta(arm:upperhand_pulls:max[1d])) > 20
            or
            experiment:upperhand_pulls:increase30m > 10000
          )
          unless sum by (job, experiment) (increase(upperhand_rewards_total[30m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Arms are shown, but no reward has come for half an hour.
          runbook: Mend the reward producer or the input mapping (`upperhand doctor` tries it); silence is being learned as failure.

      - alert: UpperhandManyUnmatched
        expr: |
          max by (job, experiment) (increase(upperhand_unmatched_total[30m])) > 20
          unless
          max by (job, experiment) (increase(upperhand_unmatched_total[30m]))
            < 0.05 * experiment:upperhand_pulls:increase30m
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over five pieces of feedback find no open decision for each 100 pulls.
          runbook: Check that feedback repeats its request's `id`; if it comes late, lengthen `window`.

      - alert: UpperhandGuardrailPaused
        expr: max by (job, experiment, arm, metric) (upperhand_guardrail_paused) > 0
        labels: { severity: warning }
        annotations:
          summary: A guardrail has paused an arm that was surely worse on a metric.
          runbook: "`upperhand status` says why. To agree, run `upperhand arms pause` or `remove`; to overrule it, `resume`."

  - name: upperhand-training
    rules:
      - alert: UpperhandModelStale
        expr: |
          time() - max by (job, experiment) (upperhand_last_training_timestamp_seconds)
            > 3 * max by (job, experiment) (upperhand_retrain_every_seconds)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No training has finished for three times `retrain_every`.
          runbook: See whether runs outlast `retrain_every`, and add trainers or lengthen it; the old model still serves.

      - alert: UpperhandTrainingFailing
        expr: |
          sum by (job, experiment) (increase(upperhand_trainings_total{result="failed"}[1d])) > 0
          unless
          time() - max by (job, experiment) (upperhand_last_training_timestamp_seconds)
            < max by (job, experiment) (upperhand_retrain_every_seconds)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Training failed, and has not succeeded since.
          runbook: Read the trainer's log, check its memory limit, and try `upperhand models retrain`.

      - alert: UpperhandOutcomesLost
        expr: sum by (job, cause) (increase(upperhand_unlogged_records_total[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: Records of the `outcomes` topic never reached the log.
          runbook: If `cause` is `deleted`, raise that topic's retention; if `unusable`, find who else writes to it.

      - alert: UpperhandTrainerLagging
        expr: sum by (job) (upperhand_trainer_lag_messages) > 1000000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over a million outcomes have waited for the trainer for 15 minutes.
          runbook: After a large import, wait; otherwise check the trainer's disk and CPU.
