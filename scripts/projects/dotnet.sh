# .NET: a new console program is restored, built and run.
# shellcheck shell=bash disable=SC2154

variables+=(DOTNET_ROOT="$home/tools/lib/dotnet" DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1)

prepare() {
  need_conda dotnet-sdk
  echo '<configuration><packageSources><clear /></packageSources></configuration>' >nuget.config
}

check() {
  inside '$DOTNET_ROOT/dotnet new console --name App; $DOTNET_ROOT/dotnet run --project App | grep Hello'
}
