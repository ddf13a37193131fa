groups:
  - name: jvmscope
    rules:
      - alert: JvmPausedOften
        expr: rate(jvm_safepoint_duration_seconds_sum[5m]) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) is paused for {{ $value | humanizePercentage }} of the time"
      - alert: JvmLongPause
        expr: >-
          increase(jvm_safepoint_duration_seconds_count[5m])
          - ignoring (le) increase(jvm_safepoint_duration_seconds_bucket{le=~"1|1.0"}[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) was paused for over a second"
      - alert: JvmFrozen
        expr: jvm_safepoint_current_seconds > 10
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) has been in one safepoint for over 10 seconds"
      - alert: JvmDeadlock
        expr: jvm_deadlocked_threads > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) has {{ $value }} deadlocked threads; run jvmscope threads on it"
      - alert: JvmHeapNearlyFull
        expr: >-
          sum without (jvm_memory_pool_name) (jvm_memory_used_after_last_gc_bytes{jvm_memory_type="heap"})
          / jvm_memory_limit_bytes > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) keeps {{ $value | humanizePercentage }} of its heap after collecting"
      - alert: JvmPoolNearlyFull
        expr: jvm_memory_used_bytes{jvm_memory_type="non_heap"} / jvm_memory_limit_bytes > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) uses {{ $value | humanizePercentage }} of {{ $labels.jvm_memory_pool_name }}"
      - alert: JvmDirectMemoryNearlyFull
        expr: jvm_buffer_memory_limit_bytes / jvm_buffer_memory_max_bytes > 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) uses {{ $value | humanizePercentage }} of its direct memory"
      - alert: JvmCpuThrottled
        expr: rate(jvm_cpu_throttled_time_seconds_total[5m]) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) is held back by its CPU quota"
      - alert: JvmLockContention
        expr: rate(jvm_lock_wait_duration_seconds_sum[5m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) has {{ $value | humanize }} threads waiting for locks, on average"
      - alert: JvmscopeLosesEvents
        expr: increase(jvmscope_jvm_lost_events_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Events of {{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}) were lost, so its metrics are too low"
      - alert: JvmscopeShedsProbes
        expr: increase(jvmscope_shed_total{probes!="exceptions"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The probes for {{ $labels.probes }} fire too often in {{ $labels.main_class }} (pid {{ $labels.pid }} on {{ $labels.instance }}), so those metrics are too low"
      - alert: JvmscopeNotRecording
        expr: jvmscope_recording == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The flight recorder on {{ $labels.instance }} cannot write; the log says why"
      - alert: JvmscopeMissesJvms
        expr: jvmscope_untraceable_jvms > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} JVMs on {{ $labels.instance }} cannot be watched; the log says why"
