#!/bin/busybox sh
# What a released jvmscope must do on arm64, on one JDK. The host sets `more` for the checks that need only one of them.

. /scripts/common.sh
export PATH=/usr/local/bin:$PATH

machine() {
    echo "page size: $(awk '/^KernelPageSize/ { print $2; exit }' /proc/self/smaps) KB"
    echo "pointer authentication: $(grep -m 1 -cw paca /proc/cpuinfo)"
}

# Busybox has a dpkg and a tar of its own, which its shell prefers.
install_release() {
    if [ -n "$(find /release -name '*.deb')" ]; then
        prefix=/usr
        /usr/bin/dpkg --force-bad-path --log /dev/null --install /release/*.deb >&2
    else
        prefix=/usr/local
        /usr/bin/tar -xf /release/*.tar.gz -C $prefix --strip-components=1
    fi
    echo "install status: $?"
    echo "with the installed agent: $(java -agentpath:$prefix/lib/jvmscope/libjvmscope.so Hello)"
}

# The README's first trace.
first_trace() {
    jvmscope -c 'java Hello' --events method,class --include Hello --include '*::println' --include '*::writeBytes' \
        -o hello.txt >hello.out 2>hello.err
    echo "hello output: $(cat hello.out)"
    losses hello
    sed -E 's/^ *[0-9]+ ([^(]*)\([0-9]+\)/hello trace: \1/' hello.txt
}

# The flags are those of the JVM tests, which check that they give every kind of frame.
stacks_in_each_tier() {
    stacks -Xint Routes 2 | sed 's/^/interpreted /'
    stacks -Xbatch -XX:TieredStopAtLevel=1 Routes 400 | sed 's/^/C1 /'
    stacks -Xbatch -XX:-TieredCompilation -XX:CompileThreshold=500 Routes 1500 | sed 's/^/C2 /'
}

# Compiled code releases a contended monitor through several of the VM's functions, with no anchor.
monitor_exits() {
    jvmscope --events monitor --stack --json --max-overhead off -o exits.json -- java -Xbatch -XX:-TieredCompilation -XX:CompileThreshold=5 \
        -XX:CompileCommand=quiet -XX:CompileCommand=compileonly,Contention::contend Contention 30 </dev/null >&2 2>exits.err
    losses exits
    grep 'monitor_contended_exit.*Contention.Lock' exits.json >exits.seen
    echo "monitor exits in compiled code: $(($(grep -c '"contend"[^}]*"compiled"' exits.seen) >= 5))"
    # C2 records no inlining at this call, and a first frame says so.
    right='"stack":\[(\{[^}]*inlined into[^}]*\},)?\{[^}]*"contend"[^}]*\},\{[^}]*"main"[^}]*\}\],"stack_end":"complete"'
    echo "monitor exits with a wrong stack: $(grep -cvE "$right" exits.seen)"
}

# The first number called $1 in the JSON file $2.
number() {
    grep -o "\"$1\":[0-9]*" "$2" | head -n 1 | cut -d : -f 2
}

# Under emulation, unwinding may not keep up, so the losses of this profile and the next are only shown.
# javac runs varied code in every tier. The counts are jvmscope's own, so the main thread's stacks are looked at too.
roots() {
    jvmscope profile --stack-depth 2048 -o javac.jvms -- \
        java -m jdk.compiler/com.sun.tools.javac.Main -d . /demo/Tasks.java >&2 2>javac.err
    cat javac.err >&2
    jvmscope report javac.jvms --json >javac.json
    all=$(number java_samples javac.json)
    rootless=$(($(number cut_samples javac.json) + $(number broken_samples javac.json)))
    echo "javac: $rootless of $all Java stacks do not reach their roots" >&2
    echo "javac's Java stacks reach their roots: $((all > 200 && rootless * 100 <= all))"
    jvmscope report javac.jvms --format folded --mode expert --thread main |
        awk '{ all += $NF } /^[^<].*;JavaMain;/ { rooted += $NF }
             END { print "javac: " rooted " of " all " stacks of main reach JavaMain" >"/dev/stderr"
                   print "stacks of main reach JavaMain: " (all > 200 && rooted * 100 >= all * 99) }'
}

# Nine in ten of the stacks that have the frames $2 must reach them from the task $1 through the frames $3.
jni_stack() {
    awk -v task="$1" -v top="$2" -v whole="Tasks.main;Tasks.time;Tasks.$1;$3;$2" '
        index($0, top) { all += $NF }
        index($0, whole) == 1 { right += $NF }
        END { print task ": " right " of " all " stacks are right" >"/dev/stderr"
              print "the stack of " task " is right: " (all >= 10 && right * 10 > all * 9) }' demo.folded
}

demo() {
    jvmscope profile --frequency 199 -o demo.jvms -- java -cp /demo Tasks /demo/libtasks.so times.txt 200 2>demo.err
    cat demo.err >&2
    jvmscope report demo.jvms --format folded >demo.folded
    jni_stack javaJavaC Java_Tasks_spinInC 'Tasks.goNative;Tasks.spinInC'
    jni_stack javaCJava 'Tasks.calledFromC;Tasks.stir' \
        'Tasks.callBack;Java_Tasks_callBack;JNIEnv_::CallStaticLongMethod(_jclass*,__jmethodID*,_...)'
    jni_stack javaCC 'tasks::Mixer::mix(unsigned_long)_const' \
        'Tasks.callDeeperC;Java_Tasks_callDeeperC;tasks::blend(unsigned_long)'
}

# Each deadlocked thread, with its lock and method, in the form in which the fixture reports its MXBean's answer.
deadlock() {
    mkfifo stuck
    java Deadlocks <stuck >stuck.out &
    jvm=$!
    exec 3<>stuck
    echo >&3
    await $jvm stuck.out DONE
    jvmscope threads -p $jvm >threads.txt 3>&-
    exec 3>&-
    kill -KILL $jvm
    echo "deadlocks found: $(grep -c '^Found one Java-level deadlock' threads.txt)"
    awk -F '"' '/^".*":$/ { thread = $2 }
        /^  waiting / { sub(/.*a /, ""); sub(/\),$/, ""); gsub(/\./, "/"); lock[thread] = $0 }
        /^\tat Deadlocks\./ && thread in lock && !seen[thread]++ {
            sub(/.*at Deadlocks\./, ""); sub(/\(.*/, ""); print "STUCK " thread " " lock[thread] " " $0 }' threads.txt >stuck.seen
    echo "deadlocked threads as the JVM has them: $(grep -cxFf stuck.out stuck.seen)"
}

system_calls() {
    jvmscope -o opens.txt -c 'java Opens' -e '
        probe syscall.openat { if (filename == "/dev/zero") print_jstack() }
        probe syscall.openat.return { if (filename == "/no/such/file") println("returned ", retval) }' </dev/null >&2 2>opens.err
    losses opens
    grep -oE 'Opens\.[a-z]+|returned .*' opens.txt | sed 's/^/openat: /'
}

# This Temurin has no USDT marks, so its pauses come from probes on the VM's functions. Its log is the truth.
vm_functions() {
    JAVA_TOOL_OPTIONS='' jvmscope tool gc -o pauses.txt -- /temurin/bin/java -XX:+UseG1GC -Xlog:gc:file=gc.log Garbage \
        </dev/null >&2 2>pauses.err
    losses pauses
    echo "Temurin's marks: $(grep -c note.stapsdt /temurin/lib/server/libjvm.so)"
    echo "full pauses: $(grep -c ' full .*System.gc()$' pauses.txt)"
    young=$(grep -c ' young .*G1 Evacuation Pause$' pauses.txt)
    echo "young pauses as in the log: $((young > 0 && young == $(grep -c 'Pause Young.*G1 Evacuation Pause' gc.log)))"
}

# The host reads this guest's recording, and compares what both make of its own.
send_files() {
    jvmscope report /x86_64.jvms --view disassembly >x86_64.txt
    send demo.jvms demo.folded javac.jvms x86_64.txt
}

checks() {
    machine
    for check in install_release first_trace stacks_in_each_tier monitor_exits roots demo deadlock \
        ${more:+system_calls vm_functions instrument native allocations} send_files; do
        # An error in the shell then ends only that check.
        ($check)
        echo "$check ended at $(cut -d . -f 1 /proc/uptime) s" >&2
    done
}

report checks
