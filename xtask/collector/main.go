// An OpenTelemetry Collector with the standard OTLP receiver. Its exporter prints a line for each sample: the service, the
// sample type, the unit, the value and the stack, with tabs between them.
package main

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/provider/yamlprovider"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/exporterhelper/xexporterhelper"
	"go.opentelemetry.io/collector/exporter/xexporter"
	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/service/telemetry/otelconftelemetry"
)

func printSamples(_ context.Context, all pprofile.Profiles) error {
	tables := all.Dictionary()
	text := func(index int32) string { return tables.StringTable().At(int(index)) }
	for _, resource := range all.ResourceProfiles().All() {
		service, _ := resource.Resource().Attributes().Get("service.name")
		for _, profile := range resource.ScopeProfiles().At(0).Profiles().All() {
			kind, unit := text(profile.SampleType().TypeStrindex()), text(profile.SampleType().UnitStrindex())
			for _, sample := range profile.Samples().All() {
				stack := ""
				for _, location := range tables.StackTable().At(int(sample.StackIndex())).LocationIndices().All() {
					line := tables.LocationTable().At(int(location)).Lines().At(0)
					stack = ";" + text(tables.FunctionTable().At(int(line.FunctionIndex())).NameStrindex()) + stack
				}
				fmt.Printf("%s\t%s\t%s\t%d\t%s\n", service.AsString(), kind, unit, sample.Values().At(0), stack)
			}
		}
	}
	return nil
}

func components() (factories otelcol.Factories, err error) {
	create := func(ctx context.Context, settings exporter.Settings, config component.Config) (xexporter.Profiles, error) {
		return xexporterhelper.NewProfiles(ctx, settings, config, printSamples)
	}
	printer := xexporter.NewFactory(component.MustNewType("print"), func() component.Config { return &struct{}{} },
		xexporter.WithProfiles(create, component.StabilityLevelAlpha))
	factories.Telemetry = otelconftelemetry.NewFactory()
	if factories.Receivers, err = otelcol.MakeFactoryMap(otlpreceiver.NewFactory()); err == nil {
		factories.Exporters, err = otelcol.MakeFactoryMap[exporter.Factory](printer)
	}
	return
}

func main() {
	settings := otelcol.CollectorSettings{Factories: components}
	settings.ConfigProviderSettings.ResolverSettings.ProviderFactories = []confmap.ProviderFactory{yamlprovider.NewFactory()}
	settings.ConfigProviderSettings.ResolverSettings.DefaultScheme = "yaml"
	if err := otelcol.NewCommand(settings).Execute(); err != nil {
		log.Fatal(err)
	}
}
