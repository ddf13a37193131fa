# The guest's only job, as a service of its systemd. It reports on the second serial port.

exec >/dev/ttyS1 2>&1
set -eu
. /checks/checks.sh
folder=/var/lib/jvmscope

report() {
    jvmscope report $folder "$@"
}
daemon_log() {
    journalctl --no-pager --output cat --unit jvmscope --since "@$started"
}
# Restarts the service with these lines in its file of options.
restart_with() {
    systemctl stop jvmscope
    printf '%s\n' "$@" >/etc/default/jvmscope
    restarted=$(now) started=$(date +%s)
    systemctl start jvmscope
}
log_has() {
    daemon_log | has "$1"
}
is_quiet() {
    ! log_has 'warning|error'
}

echo "Linux $(uname -r), $(systemctl --version | head -n 1)"
started=$(date +%s)
check "the kernel has Debian's perf_event_paranoid" has '^3$' </proc/sys/kernel/perf_event_paranoid
systemd-run --quiet --unit jvm --uid nobody --property PrivateTmp=yes --property StandardOutput=file:/run/jvm.log $JAVA
check "a JVM runs as nobody" grep READY /run/jvm.log
# A quota leaves the emulated CPUs to the daemon.
systemctl set-property --runtime jvm CPUQuota=15%
systemctl enable --quiet --now jvmscope
probed='^jvm_info\{.*main_class="Spinner".*source="probes"'
check "it serves the metrics of another user's JVM" serves 127.0.0.1 "$probed"
check "it records that JVM's Java stacks" has_stacks --main-class Spinner --from -15m
check "it has no warning" is_quiet
check "it does not run as root" [ "$(stat -c %u "/proc/$(systemctl show --value --property MainPID jvmscope)/")" != 0 ]
check "only its user can read the recordings" [ "$(stat -L -c %a $folder)" = 700 ]
echo "its cgroup's memory peaked at $(($(cat /sys/fs/cgroup/system.slice/jvmscope.service/memory.peak) >> 20)) MB"

restart_with JVMSCOPE_OPTIONS=--listen=:9464
check "after a restart with --listen=:9464, it serves on every IPv4 address" serves 127.0.0.2 "$probed"
if [ -e /proc/net/if_inet6 ]; then
    check "and over IPv6" serves '[::1]' "$probed"
else
    check "though the kernel has no IPv6" log_has 'serving http://0.0.0.0:9464'
fi
check "it keeps the old recordings" has_stacks --to "$restarted"
check "and adds to them" has_stacks --from "$restarted"

systemctl kill --signal KILL jvmscope
killed=$(now)
check "after kill -9, systemd restarts it, and it records" has_stacks --from "$killed"

folder=/var/lib/jvmscope/own
restart_with "JVMSCOPE_OPTIONS=--record $folder --retain 1h"
check "a --record in JVMSCOPE_OPTIONS replaces the unit's" has_stacks --from "$restarted"

# This is the drop-in in docs/deployment.md.
mkdir /etc/systemd/system/jvmscope.service.d
printf '[Service]\nAmbientCapabilities=~CAP_SYS_ADMIN\nCapabilityBoundingSet=~CAP_SYS_ADMIN\n' \
    >/etc/systemd/system/jvmscope.service.d/override.conf
systemctl daemon-reload
folder=/var/lib/jvmscope
restart_with ''
check "without CAP_SYS_ADMIN, it names the remedy" log_has 'error: .*timers.*perf_event_paranoid is 3.*CAP_SYS_ADMIN'
check "and fails" log_has 'status=1/FAILURE'
restart_with JVMSCOPE_RECORD=
check "with JVMSCOPE_RECORD= it serves metrics all the same" serves 127.0.0.1 '^jvm_info\{.*main_class="Spinner"'
case $(uname -r) in 6.1.*) ;; *)
    echo 2 >/proc/sys/kernel/perf_event_paranoid
    restart_with ''
    check "with perf_event_paranoid at 2, it needs no CAP_SYS_ADMIN" serves 127.0.0.1 "$probed"
    check "and records" has_stacks --from "$restarted"
    ;;
esac
echo "all checks passed"
