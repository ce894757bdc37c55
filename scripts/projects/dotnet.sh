# .NET: a new console program is restored, built and run.
# shellcheck shell=bash disable=SC2154

variables+=(DOTNET_ROOT="$home/tools/lib/dotnet" PATH="$home/tools/lib/dotnet:/usr/bin:/bin")
variables+=(DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_SYSTEM_GLOBALIZATION_PREDEFINED_CULTURES_ONLY=0)

prepare() {
  need_conda dotnet-sdk
  echo '<configuration><packageSources><clear /></packageSources></configuration>' >nuget.config
}

check() {
  inside 'dotnet new console --name App; dotnet run --project App | grep Hello'
}
