package sasl

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"kafkapush/proxy/credentials"
)

// newMSKIAM logs in to Amazon MSK. The token is a presigned URL, which nobody fetches.
func newMSKIAM(region string) bearerLogin {
	address := "https://kafka." + region + ".amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Expires=900"
	noBody := sha256.Sum256(nil)
	return bearerFrom(credentials.AWS(region), func(ctx context.Context, key aws.Credentials) (string, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		if err != nil {
			return "", err
		}
		signed, _, err := v4.NewSigner().PresignHTTP(ctx, key, req, hex.EncodeToString(noBody[:]), "kafka-cluster", region, time.Now())
		return base64.RawURLEncoding.EncodeToString([]byte(signed + "&User-Agent=kafkapush")), err
	})
}
