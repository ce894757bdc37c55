# Java with Gradle: a build through its daemon.
# shellcheck shell=bash disable=SC2154

variables+=(GRADLE_USER_HOME="$home/.gradle")

prepare() {
  need_conda gradle
  printf '%s\n' 'plugins { id "application" }' 'application { mainClass = "App" }' >build.gradle
  touch settings.gradle
  echo 'public class App { public static void main(String[] words) { System.out.println(6 * 7); } }' | put src/main/java/App.java
  fetch gradle --offline --no-daemon help
}

check() {
  inside 'gradle --offline run | grep -x 42'
}
