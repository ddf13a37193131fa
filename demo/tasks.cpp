// The native half of Tasks.java. It is built with -O2 -g, and without frame pointers.

#include <jni.h>

#include <cstdint>

namespace tasks {

inline uint64_t step(uint64_t value) {
    return value * 6364136223846793005ULL + (value >> 29);
}

class Mixer {
public:
    explicit Mixer(int rounds) : rounds(rounds) {}

    [[gnu::noipa]] uint64_t mix(uint64_t value) const {
        for (int i = 0; i < rounds; i++) {
            value = step(value);
        }
        return value;
    }

private:
    int rounds;
};

[[gnu::noipa]] uint64_t blend(uint64_t value) {
    Mixer mixer(1000000);
    return mixer.mix(value) ^ mixer.mix(value + 1);
}

}  // namespace tasks

extern "C" {

JNIEXPORT jlong JNICALL Java_Tasks_spinInC(JNIEnv *, jclass, jlong value) {
    uint64_t state = value;
    for (int i = 0; i < 2000000; i++) {
        state = state * 2862933555777941757ULL + (state >> 31);
    }
    return state;
}

// Each adds one, so that its call is no jump and its frame stays on the stack.
JNIEXPORT jlong JNICALL Java_Tasks_callBack(JNIEnv *env, jclass tasks, jlong value) {
    jmethodID method = env->GetStaticMethodID(tasks, "calledFromC", "(J)J");
    return env->CallStaticLongMethod(tasks, method, value) + 1;
}

JNIEXPORT jlong JNICALL Java_Tasks_callDeeperC(JNIEnv *, jclass, jlong value) {
    return tasks::blend(value) + 1;
}
}
