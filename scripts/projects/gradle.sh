# Java with Gradle: a build through its daemon, with a dependency from the host's cache.
# shellcheck shell=bash disable=SC2154

variables+=(GRADLE_USER_HOME="$home/.gradle")

prepare() {
  need_java
  need_conda gradle
  # Gradle caches only what came from a server.
  put build.gradle <<'END'
plugins { id "application" }
application { mainClass = "App" }
repositories { maven { url = "http://127.0.0.1:18741"; allowInsecureProtocol = true } }
dependencies { implementation "junit:junit:4.x" }
END
  touch settings.gradle
  echo 'public class App extends org.junit.Assert { public static void main(String[] words) { System.out.println(6 * 7); } }' |
    put src/main/java/App.java
  python3 -m http.server --bind 127.0.0.1 --directory /usr/share/maven-repo 18741 &
  server=$!
  trap 'kill $server' EXIT
  fetch gradle --no-daemon run
  rm -r build .gradle
}

check() {
  inside 'gradle --offline run | grep -x 42'
}
