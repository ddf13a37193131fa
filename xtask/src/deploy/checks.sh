# What container.sh and unit.sh share. Each defines `report`, which reads the recordings, and `daemon_log`.

# shellcheck disable=SC2034 # Only those two scripts use it.
JAVA='/jdk/bin/java -Xmx32m -XX:+UseSerialGC -cp /classes Spinner'

# Says that $1 holds once the command after it succeeds, and ends the run if that takes over five minutes.
check() {
    claim=$1 deadline=$(($(date +%s) + 300))
    shift
    until "$@" >/run/check.log 2>&1; do
        if [ "$(date +%s)" -gt $deadline ]; then
            echo "FAILED: $claim"
            cat /run/check.log
            daemon_log
            exit 1
        fi
        sleep 1
    done
    echo "ok: $claim"
}

# Succeeds if a line of the input matches $1. It shows the input, for the log.
has() {
    tee -a /dev/stderr | grep -E -- "$1" >/dev/null
}

# Succeeds if the daemon at the address $1 is healthy, and has a metric that matches $2.
serves() {
    busybox wget -Y off -qO- "http://$1:9464/healthz" && busybox wget -Y off -qO- "http://$1:9464/metrics" | has "$2"
}

# Succeeds if a report with these options has the JVM's Java stack.
has_stacks() {
    report "$@" --format folded | has 'Spinner\.main;Spinner\.spin'
}

now() {
    date -u +%Y-%m-%dT%H:%M:%S.%NZ
}
