package bucket

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"gocloud.dev/blob"
	"gocloud.dev/blob/azureblob"
)

func openAzure(ctx context.Context, name, endpoint string, c Credentials) (*blob.Bucket, error) {
	client, err := azureClient(name, endpoint, c)
	if err != nil {
		return nil, err
	}
	return azureblob.OpenBucket(ctx, client, nil)
}

func azureClient(name, endpoint string, c Credentials) (*container.Client, error) {
	options := azureblob.NewDefaultServiceURLOptions()
	options.AccountName = cmp.Or(c.AccountName, options.AccountName)
	if options.AccountName == "" {
		return nil, errors.New("set account_name under credentials, or AZURE_STORAGE_ACCOUNT")
	}
	key := cmp.Or(c.AccountKey, os.Getenv("AZURE_STORAGE_KEY"))
	if key != "" {
		options.SASToken = ""
	}
	service := azureblob.ServiceURL(strings.TrimRight(endpoint, "/"))
	if service == "" {
		var err error
		if service, err = azureblob.NewServiceURL(options); err != nil {
			return nil, err
		}
	} else if options.SASToken != "" {
		service += azureblob.ServiceURL("?" + options.SASToken)
	}
	if key == "" {
		return azureblob.NewDefaultClient(service, azureblob.ContainerName(name))
	}
	credential, err := container.NewSharedKeyCredential(options.AccountName, key)
	if err != nil {
		return nil, errors.New("account_key is not base64; copy it from the storage account's access keys")
	}
	return container.NewClientWithSharedKeyCredential(string(service)+"/"+url.PathEscape(name), credential, nil)
}
