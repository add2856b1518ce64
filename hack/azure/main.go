// Calls a bootstrap server through Azure Karpenter's own generated client, as Karpenter does at a launch.
// Usage: client HOST:PORT SUBSCRIPTION GROUP CLUSTER < values.json
package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/Azure/karpenter-provider-azure/pkg/provisionclients/client"
	"github.com/Azure/karpenter-provider-azure/pkg/provisionclients/client/operations"
	"github.com/Azure/karpenter-provider-azure/pkg/provisionclients/models"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
)

func main() {
	if err := call(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func call(address, subscription, group, cluster string) error {
	var values models.ProvisionValues
	input := json.NewDecoder(os.Stdin)
	input.DisallowUnknownFields()
	if err := input.Decode(&values); err != nil {
		return err
	}
	request := operations.NewNodeBootstrappingGetParams().
		WithSubscriptionID(subscription).
		WithResourceGroupName(group).
		WithResourceName(cluster).
		WithParameters(&values)

	connection := openapi.New(address, "/", []string{"http"})
	connection.DefaultAuthentication = openapi.BearerToken(os.Getenv("ARM_TOKEN"))
	reply, err := client.New(connection, strfmt.Default).Operations.NodeBootstrappingGet(request)
	if err != nil {
		return err
	}
	if err := reply.Payload.Validate(strfmt.Default); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(reply.Payload)
}
