// Where each function comes from. A JVM does not say which classes are the application's, so their packages decide.

import { memo } from "../ui/memo.js";
import { facts } from "./data.js";
import { entries, mode, state } from "./state.js";

const JDK = /^(?:java|jdk|sun|com\.sun|javax\.(?:crypto|management|naming|net|security|sql|swing|tools|xml|lang))\./;
const LIBRARIES =
  `akka ch.qos.logback clojure co.elastic com.amazonaws com.carrotsearch com.codahale com.datastax com.esotericsoftware com.fasterxml
  com.github.benmanes com.google com.lmax com.microsoft com.mongodb com.mysql com.squareup com.tdunning com.zaxxer feign groovy io.grpc io.lettuce
  io.micrometer io.micronaut io.netty io.opentelemetry io.prometheus io.quarkus io.reactivex io.undertow io.vertx it.unimi jakarta javassist javax
  kotlin kotlinx net.bytebuddy okhttp3 okio oracle org.apache org.aspectj org.bouncycastle org.codehaus org.eclipse org.glassfish org.h2 org.hibernate
  org.jboss org.joda org.jooq org.json org.junit org.mariadb org.mozilla org.objectweb org.postgresql org.rocksdb org.slf4j org.springframework
  org.sqlite org.xerial org.xnio org.yaml reactor redis.clients scala software.amazon tools.jackson`.split(/\s+/);

/** @type {Record<string, string | undefined>} */
const OF_KINDS = {
  native: "native",
  system: "native",
  vm: "jvm",
  stub: "jvm",
  interpreter: "jvm",
  kernel: "kernel",
  idle: "waiting",
  class: "class",
};

/** @type {(title: string, packages: string[]) => boolean} */
const isIn = (title, packages) =>
  packages.some((name) => title.startsWith(name) && !/\w/.test(title[name.length] ?? ""));

/** Gives `application`, `library`, `jdk`, `native`, `jvm`, `kernel`, `waiting`, `class` or `other` for each entry. */
export const origins = memo(
  () => [mode(), state.app],
  () => {
    const named = state.app
      .replaceAll("/", ".")
      .split(/[\s,]+/)
      .map((name) => name.replace(/[.*]+$/, ""))
      .filter(Boolean);
    /** @type {(title: string, own: string[]) => string} */
    const ofJava = (title, own) => {
      if (isIn(title, own)) return "application";
      if (JDK.test(title)) return "jdk";
      return named.length > 0 || isIn(title, LIBRARIES) ? "library" : "application";
    };
    /** @param {string[]} own */
    const classify = (own) =>
      entries().map(([title, kind]) => {
        if (kind === "java" || kind === "hidden") return ofJava(title, own);
        return OF_KINDS[kind] ?? (facts.reasons.includes(title.slice(1, -1)) ? "waiting" : "other");
      });
    const first = classify(named);
    if (named.length > 0 || first.includes("application")) return first;
    // The program is itself a library or a tool of the JDK.
    const packages = facts.mainClasses.map((name) =>
      name
        .replace(/^.*\//, "")
        .split(".")
        .slice(0, /\b(?:com\.sun|org\.apache|org\.eclipse)\./.test(name) ? 3 : 2),
    );
    return classify(packages.map((parts) => parts.join(".")));
  },
);

/** @type {Record<string, string>} */
export const ORIGIN_TITLES = {
  application: "application",
  library: "libraries",
  jdk: "JDK",
  native: "native",
  jvm: "JVM",
  kernel: "kernel",
  waiting: "waiting",
  class: "class",
  other: "no function",
};
