# Runs from the repository's root, as pid 1 of new pid, mount and network namespaces, which stand for a node.
# $1 is the base image's tar file, and $2 has the folders `binary` and `workload`. The rest is for `podman run`.

set -eu
. "$(dirname "$0")/checks.sh"
base=$1 files=$2
shift 2
[ $$ = 1 ] || exit 1

# Podman's images and state, and the DaemonSet's hostPath, go with the mount namespace.
for folder in /run /dev/shm /var/lib; do mount -t tmpfs -o mode=755 none $folder; done
mkdir /var/lib/jvmscope
ip link set lo up

podman() {
    command podman --runtime runc --cgroup-manager cgroupfs --events-backend none "$@"
}
build() {
    podman build --quiet --pull-never --network none "$@" >/dev/null
}
# Podman's default limits can be above those that this process may set.
start() {
    podman run --detach --pull never --ulimit nofile=4096:4096 --ulimit nproc=4096:4096 "$@"
}
report() {
    podman exec daemon jvmscope report /var/lib/jvmscope "$@"
}
daemon_log() {
    podman logs daemon
}
trap 'podman rm --all --force --time 0 >/dev/null' EXIT

podman import --quiet "$base" base >/dev/null
printf 'FROM scratch\nCOPY . /\n' | build --tag binary --file - "$files/binary"
printf 'FROM base\nCOPY . /\n' | build --tag workload --file - "$files/workload"
build --tag jvmscope --file deploy/Dockerfile \
    --build-arg BASE_IMAGE=localhost/base --build-arg BINARY_IMAGE=localhost/binary deploy
echo "ok: the image builds"

jvm=$(start --network none --user 1000 --cap-drop ALL --cpus 0.3 workload $JAVA)
# The node's network stands for the pod's.
start --name daemon --network host "$@" >/dev/null
probed="^jvm_info\{.*container_id=\"$jvm\".*source=\"probes\""
check "it serves the metrics of a JVM in another container over IPv4" serves 127.0.0.1 "$probed"
check "and over IPv6" serves '[::1]' "$probed"
check "report --container has that JVM's Java stacks" has_stacks --container "$(echo "$jvm" | cut -c -12)" --from -15m

other=$(start --network none --user 1001 --cap-drop ALL --cpus 0.3 workload $JAVA)
check "it records a container that starts later" has_stacks --container "$other" --from -15m
lists_only_the_first() {
    report --container "$jvm" --json >/run/listing.json && has "$jvm" </run/listing.json && ! has "$other" </run/listing.json
}
check "report --container leaves out the other container" lists_only_the_first
podman rm --force --time 0 "$other" >/dev/null
is_quiet() {
    ! daemon_log 2>&1 | has 'warning|error'
}
check "the daemon has no warning" is_quiet

podman stop daemon >/dev/null
check "SIGTERM ends it with status 0" [ "$(podman wait daemon)" = 0 ]
podman rm daemon >/dev/null
replaced=$(now)
start --name daemon --network host "$@" >/dev/null
check "a new container keeps the old recordings" has_stacks --container "$jvm" --to "$replaced"
check "and adds to them" has_stacks --container "$jvm" --from "$replaced"
check "the recordings are in the hostPath" sh -c 'ls /var/lib/jvmscope/*.jvms'
podman rm --force daemon >/dev/null

# This is the command in docs/deployment.md.
start --name daemon --network host --pid host --security-opt apparmor=unconfined --cap-drop ALL \
    --cap-add SYS_ADMIN --cap-add SYS_PTRACE --cap-add DAC_READ_SEARCH --volume jvmscope:/var/lib/jvmscope jvmscope >/dev/null
check "the image's own command serves" serves 127.0.0.1 "$probed"
check "and records in a volume" has_stacks --container "$jvm" --from -15m
echo "all checks passed"
